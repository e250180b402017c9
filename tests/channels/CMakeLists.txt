# These cases join peerlane_tests. Their kernel is compiled twice: by nvcc, and for the simulated driver.

include(${PROJECT_SOURCE_DIR}/cmake/Nvcc.cmake)
set(fatbin ${CMAKE_CURRENT_BINARY_DIR}/script.fatbin)
compile_with_nvcc(${fatbin} script.cu -fatbin -I${PROJECT_SOURCE_DIR}/include -I${PROJECT_SOURCE_DIR}/tests)

add_library(peerlane_channel_cases OBJECT
  calls_test.cpp ends.cpp kernel.cpp lifetime_test.cpp on_host/script.cpp ${fatbin})
target_include_directories(peerlane_channel_cases PRIVATE on_host .. ${PROJECT_SOURCE_DIR}/include
                                                          ${PROJECT_SOURCE_DIR}/src)
target_link_libraries(peerlane_channel_cases PRIVATE fmt::fmt GTest::gtest)
target_compile_options(peerlane_channel_cases PRIVATE -O0)
set_source_files_properties(kernel.cpp PROPERTIES COMPILE_DEFINITIONS SCRIPT_FATBIN="${fatbin}"
                                                  OBJECT_DEPENDS ${fatbin})
# A kernel's accesses meet those of the copy engine, which ThreadSanitizer would take for races.
set_source_files_properties(on_host/script.cpp PROPERTIES COMPILE_OPTIONS -fno-sanitize=thread)
target_link_libraries(peerlane_tests PRIVATE peerlane_channel_cases)

if(TARGET CUDA::nvrtc AND NOT PEERLANE_SANITIZE)
  add_executable(peerlane_nvrtc_test nvrtc_test.cpp)
  target_compile_definitions(peerlane_nvrtc_test PRIVATE PEERLANE_INCLUDE_DIR="${PROJECT_SOURCE_DIR}/include")
  target_link_libraries(peerlane_nvrtc_test PRIVATE CUDA::nvrtc GTest::gtest_main)
  add_test(NAME nvrtc COMMAND peerlane_nvrtc_test)
endif()
