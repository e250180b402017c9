# Compiles the GPU kernel to a fat binary. Sets PEERLANE_FATBIN, or leaves it empty for a host-only build.
# Where it is set, CUDAToolkit_INCLUDE_DIRS has cuda.h.

set(PEERLANE_CUDA_ARCHITECTURES "75;80;86;89;90;100;120" CACHE STRING "GPU architectures to compile for")
set(PEERLANE_FATBIN "")

if(PEERLANE_CUDA)
  find_package(CUDAToolkit 12.1 QUIET)
endif()
if(NOT PEERLANE_CUDA OR NOT CUDAToolkit_FOUND OR NOT CUDAToolkit_NVCC_EXECUTABLE)
  message(STATUS "peerlane: host-only build. GPU memory needs nvcc 12.1 or later, and PEERLANE_CUDA=ON")
  return()
endif()

execute_process(COMMAND ${CUDAToolkit_NVCC_EXECUTABLE} --list-gpu-code OUTPUT_VARIABLE known_architectures)
set(gencode "")
foreach(architecture IN LISTS PEERLANE_CUDA_ARCHITECTURES)
  if(known_architectures MATCHES "sm_${architecture}\n")
    list(APPEND gencode -gencode=arch=compute_${architecture},code=sm_${architecture})
    set(newest ${architecture})
  endif()
endforeach()
# PTX of the newest serves GPUs that are newer still.
list(APPEND gencode -gencode=arch=compute_${newest},code=compute_${newest})

set(PEERLANE_FATBIN ${PROJECT_BINARY_DIR}/kernel.fatbin)
add_custom_command(
  OUTPUT ${PEERLANE_FATBIN}
  COMMAND ${CUDAToolkit_NVCC_EXECUTABLE} -fatbin -std=c++17 -O3 ${gencode}
          -I${PROJECT_SOURCE_DIR}/src ${PROJECT_SOURCE_DIR}/src/copier/kernel.cu -o ${PEERLANE_FATBIN}
  DEPENDS ${PROJECT_SOURCE_DIR}/src/copier/kernel.cu ${PROJECT_SOURCE_DIR}/src/copier/kernel_body.hpp
          ${PROJECT_SOURCE_DIR}/src/copier/shuttle_body.hpp
  COMMENT "Compiling the GPU kernel"
  VERBATIM)
add_custom_target(peerlane_kernel DEPENDS ${PEERLANE_FATBIN})
message(STATUS "peerlane: GPU kernel by nvcc ${CUDAToolkit_VERSION}")
