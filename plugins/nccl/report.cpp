#include "report.hpp"

#include <atomic>
#include <stdexcept>

#include "peerlane/error.hpp"

namespace peerlane::nccl {
namespace {

std::atomic<abi::Logger> nccl_logger;

abi::Result report(const char* cause, abi::Result result) {
  if (const abi::Logger logger = nccl_logger)
    logger(abi::Level::warning, abi::init_and_net, __FILE__, __LINE__, "NET/peerlane: %s", cause);
  return result;
}

}  // namespace

void use_logger(abi::Logger logger) { nccl_logger = logger; }

void inform(const std::string& text) {
  if (const abi::Logger logger = nccl_logger)
    logger(abi::Level::info, abi::init_and_net, __FILE__, __LINE__, "NET/peerlane: %s", text.c_str());
}

abi::Result report_exception() noexcept {
  try {
    throw;
  } catch (const PeerLost& error) {
    return report(error.what(), abi::Result::remote);
  } catch (const Revoked& error) {
    return report(error.what(), abi::Result::remote);
  } catch (const std::logic_error& error) {
    return report(error.what(), abi::Result::usage);
  } catch (const std::exception& error) {
    return report(error.what(), abi::Result::system);
  }
}

}  // namespace peerlane::nccl
