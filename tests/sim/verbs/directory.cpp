#include "directory.hpp"

#include <dlfcn.h>
#include <fcntl.h>
#include <sys/socket.h>
#include <sys/un.h>

#include <cstdio>
#include <cstdlib>
#include <optional>
#include <string>

#include "device.hpp"

namespace peerlane::sim::verbs {
namespace {

constexpr std::uint32_t slots = (1U << 24) / max_queue_pairs;
constexpr int field_bits = 24;
constexpr off_t field_mask = (off_t{1} << field_bits) - 1;

struct Entry {
  pid_t process;
  int fd;

  [[nodiscard]] off_t offset_in(std::uint32_t slot) const {
    return (off_t{slot} << field_bits | process) << field_bits | fd;
  }
};

struct flock lock_of(short type, off_t start, off_t length) {
  struct flock lock = {};
  lock.l_type = type;
  lock.l_whence = SEEK_SET;
  lock.l_start = start;
  lock.l_len = length;
  return lock;
}

std::optional<Entry> other_holder(int library, std::uint32_t slot) {
  auto lock = lock_of(F_WRLCK, Entry{0, 0}.offset_in(slot), off_t{1} << 2 * field_bits);
  checked(fcntl(library, F_OFD_GETLK, &lock));
  if (lock.l_type == F_UNLCK) return std::nullopt;
  return Entry{static_cast<pid_t>(lock.l_start >> field_bits & field_mask),
               static_cast<int>(lock.l_start & field_mask)};
}

Descriptor open_library() {
  Dl_info library{};
  require(dladdr(reinterpret_cast<void*>(&open_library), &library) != 0, ENOENT);
  return Descriptor(checked(open(library.dli_fname, O_RDONLY | O_CLOEXEC)));
}

Descriptor new_socket() {
  return Descriptor(checked(socket(AF_UNIX, SOCK_SEQPACKET | SOCK_NONBLOCK | SOCK_CLOEXEC, 0)));
}

sockaddr_un address_of(const std::string& path) {
  sockaddr_un address{AF_UNIX, {}};
  path.copy(address.sun_path, sizeof(address.sun_path) - 1);
  return address;
}

}  // namespace

Directory::Directory() : library_(open_library()), listener_(new_socket()) {
  listen();
  // Starting from the process id keeps a dead process's numbers out of use for long. Slot 0 has the special
  // ones.
  for (std::uint32_t tried = 0; tried < slots; ++tried) {
    slot_ = (getpid() + tried) % slots;
    if (slot_ != 0 && claim(slot_)) return;
  }
  throw Refusal{ENOMEM};
}

void Directory::listen() {
  std::string folder = "/dev/shm/peerlane-sim-verbs-XXXXXX";
  require(mkdtemp(folder.data()) != nullptr, EIO);
  const sockaddr_un address = address_of(folder + "/socket");
  if (bind(listener_.get(), reinterpret_cast<const sockaddr*>(&address), sizeof(address)) == 0) {
    socket_file_ = Descriptor(open(address.sun_path, O_PATH | O_CLOEXEC));
    unlink(address.sun_path);
  }
  rmdir(folder.c_str());
  require(socket_file_.get() >= 0, EIO);
  checked(::listen(listener_.get(), SOMAXCONN));
}

// Two that claim at once may both give up, but never both succeed.
bool Directory::claim(std::uint32_t slot) {
  if (other_holder(library_.get(), slot)) return false;
  auto lock = lock_of(F_RDLCK, Entry{getpid(), socket_file_.get()}.offset_in(slot), 1);
  checked(fcntl(library_.get(), F_OFD_SETLK, &lock));
  if (!other_holder(library_.get(), slot)) return true;
  lock.l_type = F_UNLCK;
  checked(fcntl(library_.get(), F_OFD_SETLK, &lock));
  return false;
}

std::uint32_t Directory::first_number() const { return slot_ * max_queue_pairs; }

Descriptor Directory::connect(std::uint32_t queue_pair) const {
  const std::uint32_t slot = queue_pair / max_queue_pairs;
  const auto owner = slot == slot_ ? Entry{getpid(), socket_file_.get()} : other_holder(library_.get(), slot);
  if (!owner) return Descriptor();
  const std::string process = slot == slot_ ? "self" : std::to_string(owner->process);
  const sockaddr_un address = address_of("/proc/" + process + "/fd/" + std::to_string(owner->fd));
  Descriptor socket = new_socket();
  if (::connect(socket.get(), reinterpret_cast<const sockaddr*>(&address), sizeof(address)) == 0)
    return socket;
  if (errno == EACCES) std::fprintf(stderr, "simulated verbs: may not open %s\n", address.sun_path);
  return Descriptor();
}

}  // namespace peerlane::sim::verbs
