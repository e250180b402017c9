# This folder is also a project of its own, which uses an installed peerlane.
cmake_minimum_required(VERSION 3.22)
project(peerlane_examples LANGUAGES CXX)

if(PROJECT_IS_TOP_LEVEL)
  find_package(peerlane REQUIRED)
  enable_testing()
endif()

add_executable(kv_cache kv_cache.cpp)
target_link_libraries(kv_cache PRIVATE peerlane::peerlane)
add_test(NAME example.kv_cache COMMAND kv_cache)

if(PEERLANE_TESTS AND PEERLANE_FATBIN)
  add_test(NAME example.kv_cache.simulated_gpu COMMAND kv_cache)
  set_tests_properties(example.kv_cache.simulated_gpu PROPERTIES
                       ENVIRONMENT_MODIFICATION LD_LIBRARY_PATH=path_list_prepend:${peerlane_BINARY_DIR}/sim)
endif()

if(PROJECT_IS_TOP_LEVEL)
  find_package(CUDAToolkit 12.1 QUIET)
endif()
if(CUDAToolkit_FOUND AND CUDAToolkit_NVCC_EXECUTABLE AND NOT PEERLANE_SANITIZE)
  include(../cmake/Nvcc.cmake)
  add_cuda_program(channel channel.cu)
  add_test(NAME example.channel COMMAND channel)
  add_test(NAME example.channel.proxy COMMAND channel --proxy)
  set_tests_properties(example.channel example.channel.proxy PROPERTIES SKIP_RETURN_CODE 77 TIMEOUT 120)
endif()
