# A program of its own, since a process cannot stop counting its system calls.
file(GLOB cost_sources CONFIGURE_DEPENDS *.cpp)
add_executable(peerlane_cost_tests ${cost_sources} ../support/main.cpp)
target_link_libraries(peerlane_cost_tests PRIVATE peerlane_test_support)
target_compile_options(peerlane_cost_tests PRIVATE -O0)
# For allocations.cpp.
target_link_options(peerlane_cost_tests PRIVATE LINKER:--wrap=_Znwm,--wrap=_Znam,--wrap=_ZnwmSt11align_val_t)

add_test(NAME costs COMMAND peerlane_cost_tests --gtest_filter=-Gpu*)
set_tests_properties(costs PROPERTIES LABELS host)
if(TARGET peerlane_sim_cuda)
  add_dependencies(peerlane_cost_tests peerlane_sim_cuda)
  add_test(NAME sim_costs COMMAND peerlane_cost_tests --gtest_filter=Gpu*)
  set_tests_properties(sim_costs PROPERTIES LABELS sim ENVIRONMENT_MODIFICATION
    "LD_LIBRARY_PATH=path_list_prepend:${PROJECT_BINARY_DIR}/sim;PEERLANE_TEST_REQUIRE_GPU=set:1")
endif()
