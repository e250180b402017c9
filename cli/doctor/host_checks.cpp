#include <fmt/core.h>

#include "doctor/checks.hpp"
#include "units.hpp"

namespace peerlane::cli {
namespace {

constexpr const char* unreadable_limits = "/proc/self/limits cannot be read";

}  // namespace

Findings check_memlock(const System& system, bool has_rdma) {
  constexpr std::uint64_t kernel_default = 8 * mib;
  const std::optional<ResourceLimit> limit = system.limit("Max locked memory");
  if (!limit) return {{"memlock", "", Status::unknown, unreadable_limits}};
  if (limit->soft == ResourceLimit::unlimited) return {{"memlock", "", Status::ok, "unlimited"}};

  const std::string size = limit->soft == 0 ? "0" : format_bytes(limit->soft);
  if (!has_rdma && limit->soft >= kernel_default)
    return {{"memlock", "", Status::ok, size + ", which is enough without an RDMA device"}};
  return {
      {"memlock", "", Status::warning,
       size + (has_rdma
                   ? ", and all the host memory that the lane rdma uses counts against it, staging included"
                   : ", which is too little for anything that locks memory, as RDMA does"),
       limit->hard == ResourceLimit::unlimited ? "run 'ulimit -l unlimited'"
                                               : "set memlock to unlimited in /etc/security/limits.conf, "
                                                 "with systemd's LimitMEMLOCK=infinity, or "
                                                 "with Docker's --ulimit memlock=-1"}};
}

Findings check_descriptors(const System& system) {
  // Sharing 80 GB of PyTorch's expandable segments takes one for each 20 MiB.
  constexpr std::uint64_t enough = 8192;
  const std::optional<ResourceLimit> limit = system.limit("Max open files");
  if (!limit) return {{"descriptors", "", Status::unknown, unreadable_limits}};
  if (limit->soft >= enough) return {{"descriptors", "", Status::ok, fmt::format("up to {}", limit->soft)}};
  if (limit->hard >= enough) {
    return {{"descriptors", "", Status::ok,
             fmt::format("up to {}, which can be raised to {}; peerlane does so to share GPU memory",
                         limit->soft, limit->hard)}};
  }
  return {
      {"descriptors", "", Status::warning,
       fmt::format("at most {}; each peer takes several, and each shared 20 MiB of expandable segments one",
                   limit->hard),
       "raise nofile to 65536 in /etc/security/limits.conf, with systemd's LimitNOFILE, or with Docker's "
       "--ulimit nofile=65536"}};
}

Findings check_ptrace(const System& system, std::optional<bool> was_read) {
  if (!was_read) return {{"ptrace", "", Status::unknown, "it could not be tried, since the lane shm failed"}};
  const int scope = system.ptrace_scope().value_or(0);
  if (*was_read) {
    const std::string only =
        scope > 0 ? fmt::format(", but at ptrace_scope {} only with CAP_SYS_PTRACE", scope) : "";
    return {{"ptrace", "", Status::ok, "one process can read another's memory" + only}};
  }
  const std::string summary = fmt::format(
      "one process may not read another's memory{}, so small gets of ordinary host memory take a slower ring",
      scope > 0 ? fmt::format(" at ptrace_scope {}", scope) : "");
  const char* remedy = scope >= 3  ? "boot with a lower kernel.yama.ptrace_scope"
                       : scope > 0 ? "run 'sysctl kernel.yama.ptrace_scope=0'"
                                   : "allow process_vm_readv, as Docker's --cap-add SYS_PTRACE does";
  return {{"ptrace", "", Status::warning, summary,
           fmt::format("share memory from allocate, which needs no permission, or {}", remedy)}};
}

}  // namespace peerlane::cli
