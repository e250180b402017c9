#include "os/trace.hpp"

#if __has_include(<nvtx3/nvToolsExt.h>)
#include <nvtx3/nvToolsExt.h>

namespace peerlane::os {
namespace {

/// Null without a tool.
nvtxDomainHandle_t domain() {
  static auto* const handle = nvtxDomainCreateA("peerlane");
  return handle;
}

std::uint64_t begin_range(const char* name) {
  nvtxEventAttributes_t attributes{};
  attributes.version = NVTX_VERSION;
  attributes.size = NVTX_EVENT_ATTRIB_STRUCT_SIZE;
  attributes.messageType = NVTX_MESSAGE_TYPE_ASCII;
  attributes.message.ascii = name;
  return nvtxDomainRangeStartEx(domain(), &attributes);
}

}  // namespace

bool is_traced() { return domain() != nullptr; }

TraceRange::TraceRange(const char* name) : id_(is_traced() ? begin_range(name) : 0) {}

TraceRange::~TraceRange() {
  if (is_traced()) nvtxDomainRangeEnd(domain(), id_);
}

}  // namespace peerlane::os

#else

namespace peerlane::os {

bool is_traced() { return false; }

TraceRange::TraceRange(const char* /*name*/) : id_(0) {}

TraceRange::~TraceRange() = default;

}  // namespace peerlane::os

#endif
