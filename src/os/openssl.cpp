#include "os/openssl.hpp"

#include <openssl/crypto.h>

#include "os/process.hpp"
#include "os/waiting.hpp"
#include "peerlane/error.hpp"

namespace peerlane::os {
namespace {

struct Users {
  std::atomic<int> count = 0;
};

std::atomic<bool> is_torn_down;

void before_teardown() {
  is_torn_down = true;
  poll_until(Clock::now() + std::chrono::seconds(1), [] { return per_process<Users>().count == 0; });
}

bool enter() {
  [[maybe_unused]] static const bool is_set_up =
      OPENSSL_init_crypto(OPENSSL_INIT_NO_ATEXIT, nullptr) == 1 && OPENSSL_atexit(before_teardown) == 1;
  // Either the teardown sees the count, or this sees the flag.
  ++per_process<Users>().count;
  return !is_torn_down;
}

}  // namespace

OpenSslUse::OpenSslUse(std::nothrow_t) : is_granted_(enter()) {}

OpenSslUse::OpenSslUse() : OpenSslUse(std::nothrow) {
  if (!is_granted_) throw PeerLost("this process is exiting");
}

OpenSslUse::~OpenSslUse() { --per_process<Users>().count; }

}  // namespace peerlane::os
