# What a release promises to keep. test_surface.py checks the rest of this folder.

add_executable(peerlane_wire_version_tests wire_test.cpp)
target_include_directories(peerlane_wire_version_tests PRIVATE .. ${PROJECT_SOURCE_DIR}/src)
target_link_libraries(peerlane_wire_version_tests PRIVATE peerlane_static fmt::fmt GTest::gtest_main)
target_compile_options(peerlane_wire_version_tests PRIVATE -O0)
add_test(NAME wire_version_1 COMMAND peerlane_wire_version_tests WORKING_DIRECTORY ${CMAKE_CURRENT_SOURCE_DIR})
set_tests_properties(wire_version_1 PROPERTIES LABELS host)

# These need only to compile and link.
add_library(peerlane_release_programs MODULE release_0_1.cpp)
target_link_libraries(peerlane_release_programs PRIVATE peerlane::peerlane)
target_link_options(peerlane_release_programs PRIVATE LINKER:--no-undefined)
target_compile_options(peerlane_release_programs PRIVATE -O0)
if(PEERLANE_FATBIN)
  include(${PROJECT_SOURCE_DIR}/cmake/Nvcc.cmake)
  compile_with_nvcc(${CMAKE_CURRENT_BINARY_DIR}/release_0_1.fatbin release_0_1.cu -fatbin -I${PROJECT_SOURCE_DIR}/include)
  target_sources(peerlane_release_programs PRIVATE ${CMAKE_CURRENT_BINARY_DIR}/release_0_1.fatbin)
endif()
