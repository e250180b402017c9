#include "os/failure.hpp"

#include <cerrno>
#include <system_error>

#include "peerlane/error.hpp"

namespace peerlane::os {

Failure Failure::current() {
  try {
    throw;
  } catch (const PeerLost& error) {
    return {Kind::peer_lost, error.what()};
  } catch (const Timeout& error) {
    return {Kind::timeout, error.what()};
  } catch (const Cancelled& error) {
    return {Kind::cancelled, error.what()};
  } catch (const Revoked& error) {
    return {Kind::revoked, error.what()};
  } catch (const StillInUse& error) {
    return {Kind::still_in_use, error.what()};
  } catch (const AccessDenied& error) {
    return {Kind::access_denied, error.what()};
  } catch (const Unsupported& error) {
    return {Kind::unsupported, error.what()};
  } catch (const std::exception& error) {
    return {Kind::other, error.what()};
  } catch (...) {
    return {Kind::other, "an unknown exception was thrown"};
  }
}

void Failure::raise() const {
  switch (kind) {
    case Kind::peer_lost:
      throw PeerLost(message);
    case Kind::timeout:
      throw Timeout(message);
    case Kind::cancelled:
      throw Cancelled(message);
    case Kind::revoked:
      throw Revoked(message);
    case Kind::still_in_use:
      throw StillInUse(message);
    case Kind::access_denied:
      throw AccessDenied(message);
    case Kind::unsupported:
      throw Unsupported(message);
    default:
      throw Error(message);
  }
}

std::exception_ptr Failure::exception() const {
  try {
    raise();
  } catch (...) {
    return std::current_exception();
  }
}

std::string describe_errno(int number) {
  std::string text = std::generic_category().message(number);
  if (number == EMFILE) text += " (raise `ulimit -n`)";
  return text;
}

void throw_errno(std::string_view doing) {
  const int number = errno;
  throw Error(std::string(doing) + " failed: " + describe_errno(number));
}

}  // namespace peerlane::os
