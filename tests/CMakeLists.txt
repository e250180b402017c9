if(PEERLANE_FATBIN)
  add_subdirectory(sim)
endif()
add_subdirectory(sim/verbs)

# Tests of the internals.
file(GLOB unit_sources CONFIGURE_DEPENDS unit/*.cpp)
add_executable(peerlane_unit_tests ${unit_sources})
target_include_directories(peerlane_unit_tests PRIVATE ${PROJECT_SOURCE_DIR}/src)
target_link_libraries(peerlane_unit_tests PRIVATE peerlane_static fmt::fmt GTest::gtest_main)
target_compile_options(peerlane_unit_tests PRIVATE -O0)
precompile_common_headers(peerlane_unit_tests <fmt/core.h> <gtest/gtest.h>)
add_test(NAME unit COMMAND peerlane_unit_tests)
set_tests_properties(unit PROPERTIES LABELS host TIMEOUT 900)

# add_simulated_unit_tests(NAME FILTER FOLDER LIBRARY): cases that need that substitute.
function(add_simulated_unit_tests name filter folder library)
  add_dependencies(peerlane_unit_tests ${library})
  add_test(NAME ${name} COMMAND peerlane_unit_tests --gtest_filter=${filter})
  set_tests_properties(${name} PROPERTIES LABELS sim TIMEOUT 300 ENVIRONMENT_MODIFICATION
    "LD_LIBRARY_PATH=path_list_prepend:${PROJECT_BINARY_DIR}/${folder};PEERLANE_TEST_SIMULATED=set:1")
endfunction()

add_simulated_unit_tests(sim_unit_rdma "*/rdma*" sim-verbs peerlane_sim_verbs)
if(TARGET peerlane_sim_cuda)
  add_simulated_unit_tests(sim_unit_cuda_ipc "*/cuda_ipc*" sim peerlane_sim_cuda)
endif()

add_subdirectory(fuzz)

# These start no thread.
if(NOT PEERLANE_SANITIZE STREQUAL "thread")
  add_subdirectory(topology)
endif()

# Tests of the public API. The program is its own far process, so it can be copied to another machine.
file(GLOB support_sources CONFIGURE_DEPENDS support/*.cpp)
list(FILTER support_sources EXCLUDE REGEX "/main\\.cpp$")
add_library(peerlane_test_support STATIC ${support_sources})
precompile_common_headers(peerlane_test_support <fmt/core.h> <gtest/gtest.h>)
target_include_directories(peerlane_test_support PUBLIC . ${PROJECT_SOURCE_DIR}/src)
target_link_libraries(peerlane_test_support PUBLIC peerlane_static fmt::fmt GTest::gtest ${CMAKE_DL_LIBS})

file(GLOB test_sources CONFIGURE_DEPENDS api/*.cpp conformance/*.cpp faults/*.cpp network/*.cpp)
add_library(peerlane_test_cases OBJECT ${test_sources})
target_include_directories(peerlane_test_cases PRIVATE . ${PROJECT_SOURCE_DIR}/include ${PROJECT_SOURCE_DIR}/src)
target_link_libraries(peerlane_test_cases PRIVATE fmt::fmt GTest::gtest)
precompile_common_headers(peerlane_test_cases <fmt/core.h> <gtest/gtest.h>)

# Optimising the test cases takes longer than running them.
target_compile_options(peerlane_test_cases PRIVATE -O0)

add_executable(peerlane_tests support/main.cpp)
target_link_libraries(peerlane_tests PRIVATE peerlane_test_cases peerlane_test_support)
# For faults/tripwire.cpp.
target_link_options(peerlane_tests PRIVATE LINKER:--wrap=sendmsg)
add_dependencies(peerlane_tests peerlane_sim_verbs)
if(PEERLANE_FATBIN)
  add_subdirectory(channels)

  # Stands in for a profiler.
  add_library(peerlane_nvtx_recorder MODULE nvtx/recorder.cpp)
  target_include_directories(peerlane_nvtx_recorder SYSTEM PRIVATE ${CUDAToolkit_INCLUDE_DIRS})
  add_dependencies(peerlane_tests peerlane_nvtx_recorder)
endif()

add_subdirectory(chaos)
if(NOT PEERLANE_SANITIZE)
  add_subdirectory(costs)
  add_subdirectory(surface)
endif()
if(TARGET peerlane_nccl)
  add_subdirectory(nccl)
endif()

include(suites.cmake)
