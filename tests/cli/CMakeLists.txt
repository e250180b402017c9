find_package(GTest REQUIRED)

add_executable(peerlane_bench_test bench_test.cpp)
target_link_libraries(peerlane_bench_test PRIVATE peerlane_bench GTest::gtest_main)
add_test(NAME bench COMMAND peerlane_bench_test)
