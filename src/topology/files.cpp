#include "topology/files.hpp"

#include <fcntl.h>
#include <fmt/core.h>
#include <sys/stat.h>
#include <unistd.h>

#include <array>
#include <cerrno>
#include <cstdio>

#include "os/fd.hpp"
#include "topology/limits.hpp"
#include "topology/text.hpp"

namespace peerlane::topology {
namespace {

void write_all(const os::Fd& file, std::string_view text, const std::string& doing) {
  while (!text.empty()) {
    const ssize_t written = ::write(file.get(), text.data(), text.size());
    if (written < 0 && errno != EINTR) os::throw_errno(doing);
    if (written > 0) text.remove_prefix(written);
  }
}

}  // namespace

std::string read_file(const std::filesystem::path& path) {
  const auto file = os::Fd::checked(::open(path.c_str(), O_RDONLY | O_CLOEXEC), "reading " + path.string());
  return read_to_end(file.get(), path.string());
}

std::string read_to_end(int file, const std::string& name) {
  const std::string doing = "reading " + name;
  std::string bytes;
  for (std::array<char, 65536> buffer; const ssize_t size = ::read(file, buffer.data(), buffer.size());) {
    if (size < 0 && errno != EINTR) os::throw_errno(doing);
    if (size > 0) bytes.append(buffer.data(), size);
    Place{name}.reject_any(limits::dump_bytes.excess(bytes.size()));
  }
  return bytes;
}

void write_file(const std::filesystem::path& path, std::string_view text) {
  const std::string doing = "writing " + path.string();
  struct stat old {};
  const bool exists = ::stat(path.c_str(), &old) == 0;
  if (exists && !S_ISREG(old.st_mode)) {
    return write_all(os::Fd::checked(::open(path.c_str(), O_WRONLY | O_CLOEXEC), doing), text, doing);
  }

  const std::string target = exists ? std::filesystem::canonical(path) : path;
  const std::string draft = fmt::format("{}.{}.tmp", target, ::gettid());
  const auto file =
      os::Fd::checked(::open(draft.c_str(), O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0666), doing);
  try {
    if (exists) ::fchmod(file.get(), old.st_mode & 0777);
    write_all(file, text, doing);
    if (::fsync(file.get()) != 0 || std::rename(draft.c_str(), target.c_str()) != 0) os::throw_errno(doing);
  } catch (...) {
    ::unlink(draft.c_str());
    throw;
  }
}

}  // namespace peerlane::topology
