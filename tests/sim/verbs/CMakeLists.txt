# A stand-in for libibverbs, chosen with LD_LIBRARY_PATH=<build>/sim-verbs. It is never installed.

add_library(peerlane_sim_verbs SHARED
  ../chassis.cpp
  completions.cpp
  device.cpp
  directory.cpp
  nic.cpp
  queue_pair.cpp
  region.cpp
  requester.cpp
  responder.cpp
  wire.cpp
  calls/completions.cpp
  calls/devices.cpp
  calls/hooks.cpp
  calls/memory.cpp
  calls/queue_pairs.cpp)
target_include_directories(peerlane_sim_verbs PRIVATE ..)
target_link_libraries(peerlane_sim_verbs PRIVATE Threads::Threads ${CMAKE_DL_LIBS})
precompile_common_headers(peerlane_sim_verbs)
# Its thread never stops, so dlclose must leave the code in place.
target_link_options(peerlane_sim_verbs PRIVATE LINKER:-z,nodelete)
set_target_properties(peerlane_sim_verbs PROPERTIES
  OUTPUT_NAME ibverbs
  SUFFIX .so.1
  LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/sim-verbs)

# It loads whichever libibverbs there is, so that scripts/softroce-run can hold real verbs to the same cases.
add_executable(peerlane_sim_verbs_test tests/faults_test.cpp tests/fixture.cpp tests/verbs_test.cpp)
target_include_directories(peerlane_sim_verbs_test PRIVATE ..)
target_link_libraries(peerlane_sim_verbs_test PRIVATE GTest::gtest_main ${CMAKE_DL_LIBS})
target_compile_options(peerlane_sim_verbs_test PRIVATE -O0)
precompile_common_headers(peerlane_sim_verbs_test <gtest/gtest.h>)
add_dependencies(peerlane_sim_verbs_test peerlane_sim_verbs)
set(stand_ins LD_LIBRARY_PATH=path_list_prepend:${PROJECT_BINARY_DIR}/sim-verbs)
if(TARGET peerlane_sim_cuda)
  target_sources(peerlane_sim_verbs_test PRIVATE tests/gpudirect_test.cpp)
  target_include_directories(peerlane_sim_verbs_test SYSTEM PRIVATE ${CUDAToolkit_INCLUDE_DIRS})
  add_dependencies(peerlane_sim_verbs_test peerlane_sim_cuda)
  list(APPEND stand_ins LD_LIBRARY_PATH=path_list_prepend:${PROJECT_BINARY_DIR}/sim)
endif()
add_test(NAME simulated_verbs COMMAND peerlane_sim_verbs_test)
set_tests_properties(simulated_verbs PROPERTIES LABELS host TIMEOUT 300 ENVIRONMENT_MODIFICATION "${stand_ins}")
