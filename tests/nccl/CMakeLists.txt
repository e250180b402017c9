file(GLOB nccl_sources CONFIGURE_DEPENDS *.cpp)
add_executable(peerlane_nccl_tests ${nccl_sources} ../support/main.cpp)
target_include_directories(peerlane_nccl_tests PRIVATE ${PROJECT_SOURCE_DIR}/plugins)
target_link_libraries(peerlane_nccl_tests PRIVATE peerlane_test_support GTest::gmock)
target_compile_options(peerlane_nccl_tests PRIVATE -O0)
# From the program's own folder, so that a build can be moved.
set_source_files_properties(caller.cpp PROPERTIES
  COMPILE_DEFINITIONS PEERLANE_NCCL_PLUGIN="../../plugins/nccl/$<TARGET_FILE_NAME:peerlane_nccl>")
precompile_common_headers(peerlane_nccl_tests <fmt/core.h> <gmock/gmock.h>)
add_dependencies(peerlane_nccl_tests peerlane_nccl peerlane_sim_verbs)

set(stand_ins ${PROJECT_BINARY_DIR}/sim-verbs)
if(TARGET peerlane_sim_cuda)
  add_dependencies(peerlane_nccl_tests peerlane_sim_cuda)
  string(APPEND stand_ins ":${PROJECT_BINARY_DIR}/sim")
endif()

add_test(NAME nccl_tcp COMMAND ${PROJECT_SOURCE_DIR}/scripts/in-own-network $<TARGET_FILE:peerlane_nccl_tests>
                               --gtest_filter=*Nccl*-*Rdma*)
add_test(NAME nccl_rdma COMMAND peerlane_nccl_tests)
set_tests_properties(nccl_tcp nccl_rdma PROPERTIES LABELS nccl TIMEOUT 600)
set_tests_properties(nccl_rdma PROPERTIES
  ENVIRONMENT_MODIFICATION "LD_LIBRARY_PATH=path_list_prepend:${stand_ins};PEERLANE_TEST_LANE=set:rdma")
