find_package(Threads REQUIRED)
find_package(OpenSSL 3 REQUIRED COMPONENTS Crypto SSL)
find_package(fmt REQUIRED)
find_package(spdlog REQUIRED)
find_package(nlohmann_json 3.10 REQUIRED)
find_package(pugixml REQUIRED)
find_path(HWLOC_INCLUDE_DIR hwloc.h REQUIRED)
find_library(HWLOC_LIBRARY hwloc REQUIRED)
# Only the header: the library is loaded at run time.
find_path(VERBS_INCLUDE_DIR infiniband/verbs.h REQUIRED)

file(GLOB_RECURSE sources CONFIGURE_DEPENDS *.cpp)
add_library(peerlane_objects OBJECT ${sources})
precompile_common_headers(peerlane_objects <fmt/core.h>)
target_include_directories(peerlane_objects PUBLIC ${PROJECT_SOURCE_DIR}/include PRIVATE .)
target_link_libraries(peerlane_objects PRIVATE Threads::Threads OpenSSL::SSL fmt::fmt spdlog::spdlog
                                               nlohmann_json::nlohmann_json pugixml::pugixml ${HWLOC_LIBRARY}
                                               ${CMAKE_DL_LIBS})
target_include_directories(peerlane_objects SYSTEM PRIVATE ${HWLOC_INCLUDE_DIR} ${VERBS_INCLUDE_DIR})
set_source_files_properties(api/context.cpp PROPERTIES COMPILE_DEFINITIONS PEERLANE_VERSION="${PROJECT_VERSION}")
if(PEERLANE_FATBIN)
  add_dependencies(peerlane_objects peerlane_kernel)
  set_source_files_properties(os/trace.cpp PROPERTIES INCLUDE_DIRECTORIES "${CUDAToolkit_INCLUDE_DIRS}")
  set_source_files_properties(cuda/image.cpp PROPERTIES COMPILE_DEFINITIONS PEERLANE_FATBIN="${PEERLANE_FATBIN}"
                                                        OBJECT_DEPENDS ${PEERLANE_FATBIN})
endif()

# What C++ users link.
add_library(peerlane SHARED)
add_library(peerlane::peerlane ALIAS peerlane)
target_link_libraries(peerlane PRIVATE peerlane_objects)
target_compile_features(peerlane PUBLIC cxx_std_20)
target_include_directories(peerlane PUBLIC $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/include>
                                           $<INSTALL_INTERFACE:${CMAKE_INSTALL_INCLUDEDIR}>)
set_target_properties(peerlane PROPERTIES VERSION ${PROJECT_VERSION}
                                          SOVERSION ${PROJECT_VERSION_MAJOR}.${PROJECT_VERSION_MINOR})

# For the command and the Python module, which stand alone, and for tests of the internals.
add_library(peerlane_static STATIC)
target_link_libraries(peerlane_static PUBLIC peerlane_objects)
