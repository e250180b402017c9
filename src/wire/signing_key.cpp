#include "wire/signing_key.hpp"

#include <openssl/evp.h>

#include "os/fork.hpp"
#include "os/openssl.hpp"
#include "peerlane/error.hpp"
#include "wire/codec.hpp"

namespace peerlane::wire {
namespace {

using Operation = std::unique_ptr<EVP_MD_CTX, decltype(&EVP_MD_CTX_free)>;

Operation new_operation() { return {EVP_MD_CTX_new(), EVP_MD_CTX_free}; }

void free_key(EVP_PKEY* key) {
  const os::NoFork no_fork;
  if (const os::OpenSslUse use(std::nothrow); use.is_granted()) EVP_PKEY_free(key);
}

}  // namespace

SigningKey::SigningKey() {
  const std::string seed = encode(random_bits(), random_bits());
  const os::NoFork no_fork;
  const os::OpenSslUse use;
  key_ = {EVP_PKEY_new_raw_private_key(EVP_PKEY_ED25519, nullptr, os::bytes_of(seed), seed.size()), free_key};
  std::size_t size = public_key_.size();
  if (!key_ || EVP_PKEY_get_raw_public_key(key_.get(), public_key_.data(), &size) != 1)
    throw Error("OpenSSL cannot make an Ed25519 key");
}

Signature SigningKey::sign(std::string_view message) const {
  const os::NoFork no_fork;
  const os::OpenSslUse use;
  const Operation operation = new_operation();
  Signature signature{};
  std::size_t size = signature.size();
  if (!operation || EVP_DigestSignInit(operation.get(), nullptr, nullptr, nullptr, key_.get()) != 1 ||
      EVP_DigestSign(operation.get(), signature.data(), &size, os::bytes_of(message), message.size()) != 1)
    throw Error("OpenSSL cannot sign with Ed25519");
  return signature;
}

bool is_signed_by(const PublicKey& key, const Signature& signature, std::string_view message) {
  const os::NoFork no_fork;
  const os::OpenSslUse use;
  const std::unique_ptr<EVP_PKEY, decltype(&EVP_PKEY_free)> signer(
      EVP_PKEY_new_raw_public_key(EVP_PKEY_ED25519, nullptr, key.data(), key.size()), EVP_PKEY_free);
  const Operation operation = new_operation();
  return signer && operation &&
         EVP_DigestVerifyInit(operation.get(), nullptr, nullptr, nullptr, signer.get()) == 1 &&
         EVP_DigestVerify(operation.get(), signature.data(), signature.size(), os::bytes_of(message),
                          message.size()) == 1;
}

Bits128 fingerprint(const PublicKey& key) { return sign({}, "context id", encode(key)); }

}  // namespace peerlane::wire
