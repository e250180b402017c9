#pragma once

#include <memory>

#include "wire/secrets.hpp"

struct evp_pkey_st;

namespace peerlane::wire {

using PublicKey = std::array<std::uint8_t, 32>;
using Signature = std::array<std::uint8_t, 64>;

/// A fresh Ed25519 key. Any thread may use it.
class SigningKey {
 public:
  SigningKey();

  const PublicKey& public_key() const { return public_key_; }
  Signature sign(std::string_view message) const;

 private:
  std::shared_ptr<evp_pkey_st> key_;
  PublicKey public_key_{};
};

bool is_signed_by(const PublicKey& key, const Signature& signature, std::string_view message);

/// A context's id is that of its key, so nobody else can go by it.
Bits128 fingerprint(const PublicKey& key);

}  // namespace peerlane::wire
