#pragma once

#include <stdexcept>

#include "peerlane/export.hpp"

namespace peerlane {

/// Base of everything that can go wrong at run time. Wrong arguments throw `std::invalid_argument` or
/// `std::out_of_range` instead, before any byte moves.
class PEERLANE_API Error : public std::runtime_error {
 public:
  using std::runtime_error::runtime_error;
};

/// The peer exited, closed its context, fell silent or cannot be reached.
class PEERLANE_API PeerLost : public Error {
 public:
  using Error::Error;
};

/// The time limit passed. The work goes on, and repeating the call waits for it again.
class PEERLANE_API Timeout : public Error {
 public:
  using Error::Error;
};

/// The transfer was cancelled, or its context was closed.
class PEERLANE_API Cancelled : public Error {
 public:
  using Error::Error;
};

/// The share was revoked or has expired, or the memory was closed or replaced.
class PEERLANE_API Revoked : public Error {
 public:
  using Error::Error;
};

/// Somebody may still touch the memory. It stays alive, and the call can be repeated.
class PEERLANE_API StillInUse : public Error {
 public:
  using Error::Error;
};

/// The secret is wrong, or the share does not allow that.
class PEERLANE_API AccessDenied : public Error {
 public:
  using Error::Error;
};

/// No lane, driver or protocol version at hand can do that.
class PEERLANE_API Unsupported : public Error {
 public:
  using Error::Error;
};

}  // namespace peerlane
