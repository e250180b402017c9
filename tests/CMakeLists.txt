find_package(GTest REQUIRED)
find_package(fmt REQUIRED)

if(PEERLANE_FATBIN)
  add_subdirectory(sim)
endif()

# Tests of the internals.
file(GLOB unit_sources CONFIGURE_DEPENDS unit/*.cpp)
add_executable(peerlane_unit_tests ${unit_sources})
target_include_directories(peerlane_unit_tests PRIVATE ${PROJECT_SOURCE_DIR}/src)
target_link_libraries(peerlane_unit_tests PRIVATE peerlane_static fmt::fmt GTest::gtest_main)
target_compile_options(peerlane_unit_tests PRIVATE -O0)
precompile_common_headers(peerlane_unit_tests <fmt/core.h> <gtest/gtest.h>)
add_test(NAME unit COMMAND peerlane_unit_tests)
set_tests_properties(unit PROPERTIES LABELS host TIMEOUT 300)

# These start no thread.
if(NOT PEERLANE_SANITIZE STREQUAL "thread")
  add_subdirectory(topology)
endif()

# Tests of the public API. The program is its own far process, so it can be copied to another machine.
file(GLOB support_sources CONFIGURE_DEPENDS support/*.cpp)
file(GLOB test_sources CONFIGURE_DEPENDS api/*.cpp conformance/*.cpp)
add_library(peerlane_test_cases OBJECT ${test_sources})
target_include_directories(peerlane_test_cases PRIVATE . ${PROJECT_SOURCE_DIR}/include)
target_link_libraries(peerlane_test_cases PRIVATE fmt::fmt GTest::gtest)
precompile_common_headers(peerlane_test_cases <fmt/core.h> <gtest/gtest.h>)
set_source_files_properties(conformance/mapping_cache_test.cpp PROPERTIES INCLUDE_DIRECTORIES ${PROJECT_SOURCE_DIR}/src)
# Optimising the test cases takes longer than running them.
target_compile_options(peerlane_test_cases PRIVATE -O0)

add_executable(peerlane_tests ${support_sources})
precompile_common_headers(peerlane_tests <fmt/core.h> <gtest/gtest.h>)
target_include_directories(peerlane_tests PRIVATE .)
set_source_files_properties(support/process.cpp PROPERTIES INCLUDE_DIRECTORIES ${PROJECT_SOURCE_DIR}/src)
target_link_libraries(peerlane_tests PRIVATE peerlane_test_cases peerlane_static fmt::fmt GTest::gtest ${CMAKE_DL_LIBS})
if(PEERLANE_FATBIN)
  add_subdirectory(channels)
endif()

# Adds the cases that match a pattern, less those of the earlier entries for the same driver. A last entry of
# "*" therefore runs each case exactly once. The label "sim" stands for the simulated driver, which takes only
# the cases that need a GPU. Their names begin with "Gpu". Other entries use a real GPU where there is one.
function(add_cases name label)
  set(patterns ${ARGN})
  set(driver real)
  if("sim" IN_LIST label)
    set(driver simulated)
    list(TRANSFORM patterns PREPEND "Gpu")
  endif()
  list(JOIN patterns ":" wanted)
  add_test(NAME ${name} COMMAND peerlane_tests --gtest_filter=${wanted}-${${driver}_taken})
  set(${driver}_taken "${wanted}:${${driver}_taken}" PARENT_SCOPE)
  set_tests_properties(${name} PROPERTIES LABELS "${label}" TIMEOUT 2400)
  if("sim" IN_LIST label)
    set_tests_properties(${name} PROPERTIES ENVIRONMENT_MODIFICATION
      "LD_LIBRARY_PATH=path_list_prepend:${PROJECT_BINARY_DIR}/sim;PEERLANE_TEST_REQUIRE_GPU=set:1")
  endif()
endfunction()

add_cases(huge huge "*Huge.*")
set_tests_properties(huge PROPERTIES RUN_SERIAL TRUE)
add_cases(conformance host "*Conformance.*" "*LargeCopy.*")
add_cases(properties host "*Property.*")
add_cases(revoke_race host "*RevokeRace.*")
add_cases(messages host "*Message*.*")
add_cases(api host "*")

if(TARGET peerlane_sim_cuda)
  add_dependencies(peerlane_tests peerlane_sim_cuda)
  # Copies of over 4 GiB are left to a real GPU.
  set(simulated_taken "Gpu/Huge.*")
  add_cases(sim_huge "sim;huge" "*Huge.*")
  add_cases(sim_machines sim "Machines*.*")
  add_cases(sim_conformance_shm sim "/Conformance.*/shm*")
  add_cases(sim_conformance_tcp sim "/Conformance.*/tcp*")
  add_cases(sim_conformance_mapped sim "*Conformance.*")
  add_cases(sim_large_copies sim "*LargeCopy.*")
  add_cases(sim_properties sim "*Property.*")
  add_cases(sim_revoke_race sim "*RevokeRace.*")
  add_cases(sim_graphs sim "*Graph*.*")
  add_cases(sim_message_matrix sim "*MessageMatrix.*" "*MessageShapes.*")
  add_cases(sim_messages sim "*Message*.*")
  add_cases(sim_channels sim "*Channel*.*")
  add_cases(sim_streams sim "*Stream*.*")
  add_cases(sim_api sim "*")
endif()
