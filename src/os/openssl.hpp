#pragma once

#include <new>
#include <string_view>

namespace peerlane::os {

/// Text as OpenSSL takes it.
inline const unsigned char* bytes_of(std::string_view text) {
  return reinterpret_cast<const unsigned char*>(text.data());
}

/// Held around calls into OpenSSL. If another part of the process used that first, as Python does, it tears
/// itself down at exit while our threads may still run. That waits for these, and none is granted afterwards.
class OpenSslUse {
 public:
  /// Throws `PeerLost` once it is too late.
  OpenSslUse();
  /// For deleters. Ask `is_granted`.
  explicit OpenSslUse(std::nothrow_t);
  OpenSslUse(const OpenSslUse&) = delete;
  OpenSslUse& operator=(const OpenSslUse&) = delete;
  ~OpenSslUse();

  bool is_granted() const { return is_granted_; }

 private:
  bool is_granted_;
};

}  // namespace peerlane::os
