# `make fuzz` builds this folder as a project of its own, with Clang, from only the sources that it needs.
# Within the main project it only tells clang-tidy how to read these files.

if(CMAKE_CURRENT_SOURCE_DIR STREQUAL CMAKE_SOURCE_DIR)
  cmake_minimum_required(VERSION 3.22)
  project(peerlane_fuzz LANGUAGES CXX)
endif()

cmake_path(SET root NORMALIZE ${CMAKE_CURRENT_SOURCE_DIR}/../..)
set(targets tokens frames views topology)
find_package(fmt REQUIRED)
find_package(GTest REQUIRED)

add_library(peerlane_fuzz_headers INTERFACE)
target_include_directories(peerlane_fuzz_headers INTERFACE ${root}/include ${root}/src ${root}/tests)
target_link_libraries(peerlane_fuzz_headers INTERFACE fmt::fmt)

if(NOT PROJECT_NAME STREQUAL "peerlane_fuzz")
  file(GLOB sources CONFIGURE_DEPENDS *.cpp)
  add_library(peerlane_fuzz_sources OBJECT EXCLUDE_FROM_ALL ${sources})
  target_link_libraries(peerlane_fuzz_sources PRIVATE peerlane_fuzz_headers)
  return()
endif()

set(PEERLANE_SANITIZE address,undefined)
include(${root}/cmake/Compiler.cmake)
add_compile_options(-O1 -gline-tables-only -D_GLIBCXX_ASSERTIONS -fsanitize=float-cast-overflow)
find_package(OpenSSL 3 REQUIRED COMPONENTS Crypto)
find_package(spdlog REQUIRED)
find_package(nlohmann_json 3.10 REQUIRED)
find_package(pugixml REQUIRED)

file(GLOB parsers CONFIGURE_DEPENDS ${root}/src/layout/*.cpp ${root}/src/route/*.cpp ${root}/src/topology/*.cpp
                                    ${root}/src/wire/*.cpp)
list(FILTER parsers EXCLUDE REGEX "/(ask_nvml|discover|route)\\.cpp$")
add_library(parsers STATIC ${parsers})
target_compile_options(parsers PRIVATE -fsanitize=fuzzer-no-link)
precompile_common_headers(parsers <fmt/core.h>)

# What is not under test is built for the speed of building it.
set(os failure fork ip_address log openssl process waiting)
list(TRANSFORM os REPLACE ".+" "${root}/src/os/\\0.cpp")
add_library(support STATIC ${os} ${root}/tests/topology/dumps.cpp)
target_compile_options(support PRIVATE -O0 -fno-sanitize=all)

target_link_libraries(support PUBLIC peerlane_fuzz_headers PRIVATE OpenSSL::Crypto spdlog::spdlog GTest::gtest)
target_link_libraries(parsers PUBLIC support PRIVATE OpenSSL::Crypto nlohmann_json::nlohmann_json pugixml::pugixml)

add_library(harness OBJECT target.cpp view_checks.cpp)
target_link_libraries(harness PUBLIC peerlane_fuzz_headers)

foreach(target IN LISTS targets)
  add_executable(${target} ${target}.cpp)
  target_compile_options(${target} PRIVATE -fsanitize=fuzzer)
  target_link_options(${target} PRIVATE -fsanitize=fuzzer)
  target_link_libraries(${target} PRIVATE harness support parsers)
endforeach()
