# Builds the examples, tests and benchmarks that have kernels of their own. Needs find_package(CUDAToolkit).
include_guard()

# Further arguments go to nvcc. One pass of the compiler serves all architectures, and its PTX any others.
function(compile_with_nvcc output source)
  add_custom_command(
    OUTPUT ${output}
    COMMAND ${CUDAToolkit_NVCC_EXECUTABLE} -std=c++20 -O2 -arch=compute_75 -code=sm_75,sm_80,sm_90,compute_75
            ${ARGN} -MD -MF ${output}.d ${CMAKE_CURRENT_SOURCE_DIR}/${source} -o ${output}
    DEPENDS ${source}
    DEPFILE ${output}.d
    COMMAND_EXPAND_LISTS
    VERBATIM)
endfunction()

function(add_cuda_program name source)
  set(object ${CMAKE_CURRENT_BINARY_DIR}/${name}.o)
  set(includes "$<TARGET_PROPERTY:peerlane::peerlane,INTERFACE_INCLUDE_DIRECTORIES>")
  compile_with_nvcc(${object} ${source} -c -Xcompiler=-fPIC "-I$<JOIN:${includes},$<SEMICOLON>-I>")
  add_executable(${name} ${object})
  set_target_properties(${name} PROPERTIES LINKER_LANGUAGE CXX)
  target_link_libraries(${name} PRIVATE peerlane::peerlane CUDA::cudart_static)
endfunction()
