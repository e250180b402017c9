#include "wire/secrets.hpp"

#include <openssl/crypto.h>
#include <openssl/hmac.h>
#include <openssl/rand.h>

#include <algorithm>
#include <string>

#include "os/fork.hpp"
#include "os/openssl.hpp"
#include "peerlane/error.hpp"

namespace peerlane::wire {

Bits128 random_bits() {
  const os::NoFork no_fork;
  const os::OpenSslUse use;
  Bits128 bits{};
  if (RAND_bytes(bits.data(), bits.size()) != 1) throw Error("OpenSSL has no source of random numbers");
  return bits;
}

Bits128 sign(const Bits128& secret, std::string_view purpose, std::string_view message) {
  const std::string text = std::string(purpose).append(1, '\0').append(message);
  std::array<std::uint8_t, EVP_MAX_MD_SIZE> digest{};
  const os::NoFork no_fork;
  const os::OpenSslUse use;
  if (HMAC(EVP_sha256(), secret.data(), static_cast<int>(secret.size()),
           reinterpret_cast<const unsigned char*>(text.data()), text.size(), digest.data(),
           nullptr) == nullptr) {
    throw Error("OpenSSL cannot compute HMAC-SHA256");
  }
  Bits128 proof{};
  std::copy_n(digest.begin(), proof.size(), proof.begin());
  return proof;
}

bool same_proof(const Bits128& a, const Bits128& b) {
  return CRYPTO_memcmp(a.data(), b.data(), a.size()) == 0;
}

}  // namespace peerlane::wire
