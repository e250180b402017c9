// A tool that NVTX loads by NVTX_INJECTION64_PATH. It appends each range that has ended to the file that
// PEERLANE_TEST_RANGES names, as "domain: name".

#define NVTX_NO_IMPL
#include <nvtx3/nvToolsExt.h>

#include <cstdlib>
#include <fstream>
#include <memory>
#include <string>

namespace {

nvtxDomainHandle_t create_domain(const char* name) {
  return reinterpret_cast<nvtxDomainHandle_t>(const_cast<char*>(name));
}

nvtxRangeId_t start_range(nvtxDomainHandle_t domain, const nvtxEventAttributes_t* attributes) {
  return reinterpret_cast<nvtxRangeId_t>(new std::string(std::string(reinterpret_cast<const char*>(domain)) +
                                                         ": " + attributes->message.ascii + '\n'));
}

void end_range(nvtxDomainHandle_t, nvtxRangeId_t id) {
  const std::unique_ptr<std::string> line(reinterpret_cast<std::string*>(id));
  std::ofstream(std::getenv("PEERLANE_TEST_RANGES"), std::ios::app) << *line;
}

}  // namespace

extern "C" __attribute__((visibility("default"))) int InitializeInjectionNvtx2(
    NvtxGetExportTableFunc_t get_table) {
  const auto* callbacks = static_cast<const NvtxExportTableCallbacks*>(get_table(NVTX_ETID_CALLBACKS));
  NvtxFunctionTable table = nullptr;
  unsigned size = 0;
  if (callbacks->GetModuleFunctionTable(NVTX_CB_MODULE_CORE2, &table, &size) == 0) return 0;
  *table[NVTX_CBID_CORE2_DomainCreateA] = reinterpret_cast<NvtxFunctionPointer>(create_domain);
  *table[NVTX_CBID_CORE2_DomainRangeStartEx] = reinterpret_cast<NvtxFunctionPointer>(start_range);
  *table[NVTX_CBID_CORE2_DomainRangeEnd] = reinterpret_cast<NvtxFunctionPointer>(end_range);
  return 1;
}
