add_executable(peerlane_command_tests bench_test.cpp doctor_test.cpp)
target_link_libraries(peerlane_command_tests PRIVATE peerlane_commands GTest::gmock GTest::gtest_main)
# Optimising the test cases takes longer than running them.
target_compile_options(peerlane_command_tests PRIVATE -O0)
add_test(NAME commands COMMAND peerlane_command_tests)
