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
add_test(NAME unit COMMAND peerlane_unit_tests)
set_tests_properties(unit PROPERTIES LABELS host TIMEOUT 300)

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

function(add_filtered_test name label filter)
  add_test(NAME ${name} COMMAND peerlane_tests --gtest_filter=${filter})
  set_tests_properties(${name} PROPERTIES LABELS ${label} TIMEOUT 2400)
  if(label STREQUAL "sim")
    set_tests_properties(${name} PROPERTIES ENVIRONMENT_MODIFICATION
      "LD_LIBRARY_PATH=path_list_prepend:${PROJECT_BINARY_DIR}/sim;PEERLANE_TEST_REQUIRE_GPU=set:1")
  endif()
endfunction()

# These use a real GPU where there is one. Cases that need a GPU have names that begin with "Gpu".
add_filtered_test(api host "*-*Conformance.*:*LargeCopy.*:*Property.*:*RevokeRace.*:*Huge.*")
add_filtered_test(conformance host "*Conformance.*:*LargeCopy.*")
add_filtered_test(properties host "*Property.*")
add_filtered_test(revoke_race host "*RevokeRace.*")
add_filtered_test(huge huge "*Huge.*")
set_tests_properties(huge PROPERTIES RUN_SERIAL TRUE)

if(TARGET peerlane_sim_cuda)
  add_dependencies(peerlane_tests peerlane_sim_cuda)
  add_filtered_test(sim_api sim "Gpu*-*Conformance.*:*LargeCopy.*:*Property.*:*RevokeRace.*:*Huge.*")
  add_filtered_test(sim_conformance_shm sim "Gpu/Conformance.*/shm*")
  add_filtered_test(sim_conformance_tcp sim "Gpu/Conformance.*/tcp*")
  add_filtered_test(sim_conformance_mapped sim "Gpu/Conformance.*-*/shm*:*/tcp*")
  add_filtered_test(sim_large_copies sim "Gpu/*LargeCopy.*")
  add_filtered_test(sim_properties sim "Gpu*Property.*")
  add_filtered_test(sim_revoke_race sim "Gpu/*RevokeRace.*")
endif()
