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
