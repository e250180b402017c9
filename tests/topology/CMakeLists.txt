add_executable(peerlane_topology_tests combine_test.cpp discover_test.cpp dumps.cpp estimate_test.cpp json_test.cpp
                                       limits_test.cpp samples_test.cpp smi_test.cpp xml_test.cpp)
target_include_directories(peerlane_topology_tests PRIVATE ${PROJECT_SOURCE_DIR}/src)
target_link_libraries(peerlane_topology_tests PRIVATE peerlane_static fmt::fmt nlohmann_json::nlohmann_json
                                                      GTest::gtest_main)
target_compile_options(peerlane_topology_tests PRIVATE -O0)
precompile_common_headers(peerlane_topology_tests <filesystem> <fmt/core.h> <gtest/gtest.h>)

add_test(NAME topology COMMAND peerlane_topology_tests --gtest_filter=-Simulated*)
set_tests_properties(topology PROPERTIES LABELS host TIMEOUT 300)

if(TARGET peerlane_sim_cuda)
  add_dependencies(peerlane_topology_tests peerlane_sim_cuda)
  # The driver reads its machine once, so each takes a process.
  foreach(machine NvSwitch CubeMesh Pcie Domain WithoutNvml)
    add_test(NAME sim_topology_${machine} COMMAND peerlane_topology_tests --gtest_filter=Simulated${machine}.*)
    set_tests_properties(sim_topology_${machine} PROPERTIES LABELS sim TIMEOUT 300 ENVIRONMENT_MODIFICATION
      "LD_LIBRARY_PATH=path_list_prepend:${PROJECT_BINARY_DIR}/sim;PEERLANE_TEST_SIMULATED=set:1")
  endforeach()
endif()
