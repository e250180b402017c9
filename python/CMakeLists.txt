if(NOT nanobind_DIR)
  execute_process(COMMAND ${Python_EXECUTABLE} -m nanobind --cmake_dir
                  OUTPUT_VARIABLE nanobind_ROOT OUTPUT_STRIP_TRAILING_WHITESPACE ERROR_QUIET)
endif()
find_package(nanobind CONFIG QUIET)
if(NOT nanobind_FOUND)
  message(FATAL_ERROR "The Python package needs nanobind: ${Python_EXECUTABLE} -m pip install nanobind")
endif()

file(GLOB sources CONFIGURE_DEPENDS src/*.cpp)
# NOMINSIZE: subscripts are on the hot path. NB_DOMAIN: our settings must not reach other extensions.
nanobind_add_module(peerlane_python NOMINSIZE NB_SUPPRESS_WARNINGS NB_DOMAIN peerlane ${sources})
target_link_libraries(peerlane_python PRIVATE peerlane_static)

# <build>/python is importable, and holds copies so that it can be moved.
set(package_dir ${CMAKE_CURRENT_BINARY_DIR}/peerlane)
set_target_properties(peerlane_python PROPERTIES OUTPUT_NAME _core LIBRARY_OUTPUT_DIRECTORY ${package_dir})
file(GLOB_RECURSE package_files CONFIGURE_DEPENDS RELATIVE ${CMAKE_CURRENT_SOURCE_DIR}
     peerlane/*.py peerlane/*.pyi peerlane/py.typed)
foreach(file IN LISTS package_files)
  configure_file(${file} ${file} COPYONLY)
endforeach()

# For users' kernels: device.cuh and what it includes.
set(public ${PROJECT_SOURCE_DIR}/include/peerlane)
file(GLOB device_headers CONFIGURE_DEPENDS RELATIVE ${PROJECT_SOURCE_DIR}
     ${public}/*.cuh ${public}/*_handle.hpp ${public}/detail/*)
foreach(header IN LISTS device_headers)
  configure_file(${PROJECT_SOURCE_DIR}/${header} ${package_dir}/${header} COPYONLY)
endforeach()

if(SKBUILD)
  install(TARGETS peerlane_python LIBRARY DESTINATION peerlane COMPONENT wheel)
  install(DIRECTORY ${package_dir}/include DESTINATION peerlane COMPONENT wheel)
  if(TARGET peerlane_cli)
    install(TARGETS peerlane_cli RUNTIME DESTINATION peerlane/bin COMPONENT wheel)
  endif()
endif()
