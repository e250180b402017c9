#pragma once

// The whole public API.

#include "peerlane/context.hpp"
#include "peerlane/error.hpp"
#include "peerlane/log.hpp"
