include(${PROJECT_SOURCE_DIR}/cmake/Nvcc.cmake)
add_cuda_program(channel_latency channel_latency.cu)
