#pragma once

// The whole API on the host; kernels include `peerlane/device.cuh`. Include no other header of this folder,
// since declarations may move between them.

#include "peerlane/channel.hpp"
#include "peerlane/context.hpp"
#include "peerlane/error.hpp"
#include "peerlane/log.hpp"
#include "peerlane/network.hpp"
#include "peerlane/peer_access.hpp"
#include "peerlane/topology.hpp"
