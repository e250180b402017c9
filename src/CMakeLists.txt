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
target_link_options(peerlane PRIVATE LINKER:--version-script=${CMAKE_CURRENT_SOURCE_DIR}/exports.map)
# A minor release may add members to the structures of options, so programs are compiled again for it.
set_target_properties(peerlane PROPERTIES VERSION ${PROJECT_VERSION} LINK_DEPENDS ${CMAKE_CURRENT_SOURCE_DIR}/exports.map
                                          SOVERSION ${PROJECT_VERSION_MAJOR}.${PROJECT_VERSION_MINOR})

# For the command and the Python module, which stand alone, and for tests of the internals.
add_library(peerlane_static STATIC)
target_link_libraries(peerlane_static PUBLIC peerlane_objects)
