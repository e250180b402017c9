#pragma once

// The whole public API.

#include "peerlane/channel.hpp"
#include "peerlane/context.hpp"
#include "peerlane/error.hpp"
#include "peerlane/log.hpp"
#include "peerlane/network.hpp"
#include "peerlane/peer_access.hpp"
#include "peerlane/topology.hpp"
