# Finds what the chosen options need, and names all that is missing at once, with the packages that supply it.

set(missing "")
set(debian_packages "")
set(fedora_packages "")

# require(FOUND WHAT DEBIAN FEDORA)
macro(require found what debian fedora)
  if(NOT ${found})
    list(APPEND missing "${what}")
    string(APPEND debian_packages " ${debian}")
    string(APPEND fedora_packages " ${fedora}")
  endif()
endmacro()

find_package(Threads REQUIRED)

find_package(OpenSSL 3 QUIET COMPONENTS Crypto SSL)
require(OPENSSL_FOUND "OpenSSL 3" libssl-dev openssl-devel)
find_package(fmt QUIET)
require(fmt_FOUND fmt libfmt-dev fmt-devel)
# Its package file fails loudly without fmt's.
if(fmt_FOUND)
  find_package(spdlog QUIET)
endif()
require(spdlog_FOUND spdlog libspdlog-dev spdlog-devel)
find_package(nlohmann_json 3.10 QUIET)
require(nlohmann_json_FOUND "nlohmann-json 3.10" nlohmann-json3-dev json-devel)
find_package(pugixml QUIET)
require(pugixml_FOUND pugixml libpugixml-dev pugixml-devel)
find_library(HWLOC_LIBRARY hwloc)
if(HWLOC_LIBRARY)
  find_path(HWLOC_INCLUDE_DIR hwloc.h)
endif()
require(HWLOC_INCLUDE_DIR hwloc libhwloc-dev hwloc-devel)
# Only the header: the library is loaded at run time.
find_path(VERBS_INCLUDE_DIR infiniband/verbs.h)
require(VERBS_INCLUDE_DIR libibverbs libibverbs-dev rdma-core-devel)

if(PEERLANE_CLI)
  find_package(CLI11 2.1 QUIET)
  require(CLI11_FOUND "CLI11 2.1" libcli11-dev cli11-devel)
endif()
if(PEERLANE_PYTHON)
  find_package(Python 3.10 QUIET COMPONENTS Interpreter Development.Module)
  require(Python_FOUND "the headers of Python 3.10 or later" python3-dev python3-devel)
endif()
if(PEERLANE_TESTS)
  find_package(GTest QUIET)
  require(GTest_FOUND GoogleTest "libgtest-dev libgmock-dev" "gtest-devel gmock-devel")
endif()

if(missing)
  list(JOIN missing ", " missing)
  message(FATAL_ERROR "peerlane needs ${missing}.\n"
                      "  Debian, Ubuntu: sudo apt-get install${debian_packages}\n"
                      "  Fedora, RHEL:   sudo dnf install${fedora_packages}\n"
                      "If they are installed under another prefix, name it in CMAKE_PREFIX_PATH.")
endif()
