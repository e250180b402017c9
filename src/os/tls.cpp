#include "os/tls.hpp"

#include <openssl/err.h>
#include <openssl/ssl.h>

#include <algorithm>
#include <string_view>

#include "os/openssl.hpp"
#include "os/socket.hpp"
#include "peerlane/error.hpp"

namespace peerlane::os {
namespace {

/// Several records, and still in the cache when the kernel copies them.
constexpr std::size_t batch_bytes = 64 << 10;
constexpr std::string_view key_name = "peerlane";
/// Of up to four records each. That is far within the 2^24 records that one AES-GCM key is good for.
constexpr std::uint64_t writes_a_key = 1 << 16;

std::string openssl_cause() {
  const char* reason = ERR_reason_error_string(ERR_peek_last_error());
  return reason != nullptr ? reason : "no cause given";
}

template <class T>
T* checked(T* made) {
  if (made == nullptr) throw Error("OpenSSL cannot set up TLS: " + openssl_cause());
  return made;
}

}  // namespace

struct Tls::Callbacks {
  static SSL_SESSION* session_with_key(SSL* ssl) {
    constexpr std::array<unsigned char, 2> aes_128_gcm_sha256{0x13, 0x01};
    const Key& key = static_cast<const Tls*>(SSL_get_app_data(ssl))->key_;
    std::unique_ptr<SSL_SESSION, decltype(&SSL_SESSION_free)> session(SSL_SESSION_new(), SSL_SESSION_free);
    const bool is_made =
        session && SSL_SESSION_set1_master_key(session.get(), key.data(), key.size()) == 1 &&
        SSL_SESSION_set_cipher(session.get(), SSL_CIPHER_find(ssl, aes_128_gcm_sha256.data())) == 1 &&
        SSL_SESSION_set_protocol_version(session.get(), TLS1_3_VERSION) == 1;
    return is_made ? session.release() : nullptr;
  }

  static int offer_key(SSL* ssl, const EVP_MD*, const unsigned char** name, std::size_t* name_size,
                       SSL_SESSION** session) {
    *name = reinterpret_cast<const unsigned char*>(key_name.data());
    *name_size = key_name.size();
    return find_key(ssl, *name, *name_size, session);
  }

  static int find_key(SSL* ssl, const unsigned char*, std::size_t, SSL_SESSION** session) {
    *session = session_with_key(ssl);
    return *session != nullptr ? 1 : 0;
  }

  static int gather(BIO* bio, const char* bytes, std::size_t size, std::size_t* written) noexcept {
    static_cast<Tls*>(BIO_get_data(bio))->sealed_.append(bytes, size);
    *written = size;
    return 1;
  }

  // These two are never freed, since threads may use them during exit.

  static SSL_CTX* settings() {
    static SSL_CTX* const made = [] {
      SSL_CTX* context = checked(SSL_CTX_new(TLS_method()));
      SSL_CTX_set_min_proto_version(context, TLS1_3_VERSION);
      SSL_CTX_set_ciphersuites(context, "TLS_AES_128_GCM_SHA256");
      SSL_CTX_set_psk_use_session_callback(context, offer_key);
      SSL_CTX_set_psk_find_session_callback(context, find_key);

      SSL_CTX_set_num_tickets(context, 0);
      SSL_CTX_set_session_cache_mode(context, SSL_SESS_CACHE_OFF);
      // Frames have lengths, so one that is cut short is noticed anyway.
      SSL_CTX_set_options(context, SSL_OP_IGNORE_UNEXPECTED_EOF);
      SSL_CTX_set_read_ahead(context, 1);
      SSL_CTX_set_default_read_buffer_len(context, batch_bytes + 4096);
      return context;
    }();
    return made;
  }

  static const BIO_METHOD* gatherer() {
    static const BIO_METHOD* const made = [] {
      BIO_METHOD* method = checked(BIO_meth_new(BIO_get_new_index() | BIO_TYPE_SOURCE_SINK, "peerlane"));
      BIO_meth_set_write_ex(method, gather);
      BIO_meth_set_ctrl(method,
                        [](BIO*, int command, long, void*) { return command == BIO_CTRL_FLUSH ? 1L : 0L; });
      return method;
    }();
    return made;
  }
};

void Tls::Free::operator()(ssl_st* session) const {
  const NoFork no_fork;
  if (const OpenSslUse use(std::nothrow); use.is_granted()) SSL_free(session);
}

Tls::Tls(const Fd& socket, const Key& key, Role role) : socket_(socket), key_(key) {
  const NoFork no_fork;
  const OpenSslUse use;
  session_.reset(checked(SSL_new(Callbacks::settings())));
  SSL* ssl = session_.get();
  SSL_set_app_data(ssl, this);
  SSL_set0_rbio(ssl, checked(BIO_new_socket(socket.get(), BIO_NOCLOSE)));
  SSL_set0_wbio(ssl, checked(BIO_new(Callbacks::gatherer())));
  BIO_set_data(SSL_get_wbio(ssl), this);
  BIO_set_init(SSL_get_wbio(ssl), 1);
  role == Role::client ? SSL_set_connect_state(ssl) : SSL_set_accept_state(ssl);
  // No authority is trusted, so a server that shows a certificate in place of the key is refused.
  if (role == Role::client) SSL_set_verify(ssl, SSL_VERIFY_PEER, nullptr);
}

Tls::~Tls() { OPENSSL_cleanse(key_.data(), key_.size()); }

bool Tls::shake_hands() {
  const std::lock_guard lock(mutex_);
  const NoFork no_fork;
  const OpenSslUse use;
  ERR_clear_error();
  const int result = SSL_do_handshake(session_.get());
  if (result != 1) note_failure(result);
  if (result == 1 && SSL_session_reused(session_.get()) != 1) broken_ = "TLS failed: the key was not used";
  if (!flush()) broken_ = "the other side does not read the handshake";
  throw_if_broken();
  return result == 1;
}

std::size_t Tls::send_some(std::span<const iovec> buffers) {
  const OpenSslUse use;
  const std::lock_guard lock(mutex_);
  const bool may_seal = unreported_ == 0;
  std::size_t offered = 0;
  for (const iovec& buffer : buffers) {
    offered += buffer.iov_len;
    const std::size_t bytes = may_seal ? std::min(buffer.iov_len, batch_bytes - unreported_) : 0;
    std::size_t sealed = 0;
    if (bytes > 0 && ++writes_ % writes_a_key == 0)
      SSL_key_update(session_.get(), SSL_KEY_UPDATE_NOT_REQUESTED);
    if (bytes > 0 && SSL_write_ex(session_.get(), buffer.iov_base, bytes, &sealed) != 1)
      throw PeerLost(broken_.value_or("TLS failed: " + openssl_cause()));
    unreported_ += sealed;
    if (offered >= batch_bytes) break;
  }
  if (!flush()) return 0;
  const std::size_t reported = std::min(unreported_, offered);
  unreported_ -= reported;
  return reported;
}

std::size_t Tls::receive_some(std::span<const iovec> buffers) {
  const OpenSslUse use;
  const std::lock_guard lock(mutex_);
  throw_if_broken();
  ERR_clear_error();
  is_starved_ = false;
  std::size_t received = 0;
  for (const iovec& buffer : buffers) {
    for (std::size_t filled = 0, count = 0; filled < buffer.iov_len; filled += count, received += count) {
      auto* rest = static_cast<char*>(buffer.iov_base) + filled;
      if (SSL_read_ex(session_.get(), rest, buffer.iov_len - filled, &count) == 1) continue;
      note_failure(0);
      if (received == 0) throw_if_broken();
      return received;
    }
  }
  return received;
}

bool Tls::has_read_ahead() const {
  const std::lock_guard lock(mutex_);
  return broken_ || (!is_starved_ && SSL_has_pending(session_.get()) == 1);
}

bool Tls::flush() {
  const iovec rest{sealed_.data() + flushed_, sealed_.size() - flushed_};
  if (rest.iov_len > 0) flushed_ += os::send_some(socket_, {&rest, 1});
  if (flushed_ < sealed_.size()) return false;
  sealed_.clear();
  flushed_ = 0;
  return true;
}

void Tls::note_failure(int result) {
  const int system_error = errno;
  switch (SSL_get_error(session_.get(), result)) {
    case SSL_ERROR_WANT_READ:
      is_starved_ = true;
      break;
    case SSL_ERROR_ZERO_RETURN:
      broken_ = "the connection was closed";
      break;
    case SSL_ERROR_SYSCALL:
      broken_ = "the connection broke: " + describe_errno(system_error);
      break;
    default:
      broken_ = "TLS failed: " + openssl_cause();
  }
}

void Tls::throw_if_broken() const {
  if (broken_) throw PeerLost(*broken_);
}

}  // namespace peerlane::os
