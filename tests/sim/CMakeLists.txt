# Stand-ins for the CUDA driver and NVML, chosen with LD_LIBRARY_PATH=<build>/sim. They are never installed.

add_library(peerlane_sim_hardware OBJECT chassis.cpp faults.cpp)
set_target_properties(peerlane_sim_hardware PROPERTIES POSITION_INDEPENDENT_CODE ON)

add_library(peerlane_sim_nvml SHARED nvml.cpp)
target_include_directories(peerlane_sim_nvml PRIVATE ${PROJECT_SOURCE_DIR}/src)
target_link_libraries(peerlane_sim_nvml PRIVATE peerlane_sim_hardware)
set_target_properties(peerlane_sim_nvml PROPERTIES
  OUTPUT_NAME nvidia-ml
  SUFFIX .so.1
  LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/sim)

add_library(peerlane_sim_cuda SHARED
  address_space.cpp
  capture.cpp
  export.cpp
  gpu.cpp
  gpudirect.cpp
  graph.cpp
  machine.cpp
  posted_writes.cpp
  storage.cpp
  stream.cpp
  calls/copies.cpp
  calls/devices.cpp
  calls/errors.cpp
  calls/gpudirect.cpp
  calls/graphs.cpp
  calls/ipc.cpp
  calls/kernels.cpp
  calls/memory.cpp
  calls/peers.cpp
  calls/streams.cpp
  calls/user_kernels.cpp
  calls/values.cpp
  calls/virtual_memory.cpp)
target_include_directories(peerlane_sim_cuda PUBLIC ${CMAKE_CURRENT_SOURCE_DIR} ${PROJECT_SOURCE_DIR}/src)
target_include_directories(peerlane_sim_cuda SYSTEM PUBLIC ${CUDAToolkit_INCLUDE_DIRS})
target_link_libraries(peerlane_sim_cuda PRIVATE peerlane_sim_hardware Threads::Threads)
# Or the real NVML would describe one machine, and this driver another.
add_dependencies(peerlane_sim_cuda peerlane_sim_nvml)
if(PEERLANE_SANITIZE STREQUAL "thread")
  # It takes glibc's freeing of a dlopened library's thread-local storage for a race.
  target_compile_options(peerlane_sim_cuda PRIVATE -ftls-model=initial-exec)
endif()
# Its threads never stop, so dlclose must leave the code in place.
target_link_options(peerlane_sim_cuda PRIVATE LINKER:-z,nodelete)
set_target_properties(peerlane_sim_cuda PROPERTIES
  OUTPUT_NAME cuda
  SUFFIX .so.1
  LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/sim)
# Unoptimised, the kernel's body is too slow for tests that move tens of MiB.
set_source_files_properties(calls/kernels.cpp PROPERTIES COMPILE_OPTIONS -O2)

# The tests of the stand-in itself run none of the product, so the sanitizers have nothing to find there.
if(PEERLANE_SANITIZE)
  return()
endif()
add_executable(peerlane_sim_test declarations_test.cpp driver_test.cpp graphs_test.cpp peers_test.cpp
  waits_test.cpp)
target_link_libraries(peerlane_sim_test PRIVATE peerlane_sim_cuda GTest::gtest_main ${CMAKE_DL_LIBS})
target_compile_options(peerlane_sim_test PRIVATE -O0)
precompile_common_headers(peerlane_sim_test <gtest/gtest.h>)
# An RPATH, unlike a RUNPATH, wins over an LD_LIBRARY_PATH that leads to the real driver.
target_link_options(peerlane_sim_test PRIVATE LINKER:--disable-new-dtags)
add_test(NAME simulated_driver COMMAND peerlane_sim_test)
set_tests_properties(simulated_driver PROPERTIES TIMEOUT 300)
