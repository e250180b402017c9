add_executable(delay_line delay_line.cpp)
target_include_directories(delay_line PRIVATE ${PROJECT_SOURCE_DIR}/src)
target_link_libraries(delay_line PRIVATE peerlane_static)

if(PEERLANE_TESTS AND PEERLANE_FATBIN AND NOT PEERLANE_SANITIZE)
  include(${PROJECT_SOURCE_DIR}/cmake/Nvcc.cmake)
  add_cuda_program(channel_latency channel_latency.cu)
endif()
