# The subcommands without their command lines, so that tests can link them.
add_library(peerlane_commands STATIC
  bench/bare_sockets.cpp
  bench/busy_work.cpp
  bench/ceiling.cpp
  bench/channel.cpp
  bench/expandable.cpp
  bench/gpu.cpp
  bench/json_report.cpp
  bench/local_side.cpp
  bench/machine.cpp
  bench/matrix.cpp
  bench/measure.cpp
  bench/memory.cpp
  bench/pool.cpp
  bench/rail_use.cpp
  bench/remote_side.cpp
  bench/run.cpp
  bench/second_process.cpp
  bench/table_report.cpp
  bench/team.cpp
  bench/workload.cpp
  doctor/examination.cpp
  doctor/host_checks.cpp
  doctor/network_checks.cpp
  doctor/nvlink_checks.cpp
  doctor/pci_checks.cpp
  doctor/report.cpp
  doctor/system.cpp
  doctor/two_machines.cpp
  doctor/verdicts.cpp
  doctor/worker.cpp
  latency/host.cpp
  latency/report.cpp
  latency/stream.cpp
  network.cpp
  progress.cpp
  terminal.cpp
  topo/canvas.cpp
  topo/draw_nvlinks.cpp
  topo/draw_pcie.cpp
  topo/matrix.cpp
  topo/network_report.cpp
  topo/picture.cpp
  topo/route_report.cpp
  topo/tree.cpp
  topo/words.cpp
  units.cpp)
target_include_directories(peerlane_commands PUBLIC . ${PROJECT_SOURCE_DIR}/src)
target_link_libraries(peerlane_commands PUBLIC peerlane_static fmt::fmt PRIVATE nlohmann_json::nlohmann_json)

add_executable(peerlane_cli main.cpp bench/command.cpp doctor/command.cpp latency/command.cpp nccl_env.cpp
                            topo/command.cpp)
target_link_libraries(peerlane_cli PRIVATE peerlane_commands CLI11::CLI11 nlohmann_json::nlohmann_json)
set_target_properties(peerlane_cli PROPERTIES OUTPUT_NAME peerlane)

file(RELATIVE_PATH libraries ${CMAKE_INSTALL_FULL_BINDIR} ${CMAKE_INSTALL_FULL_LIBDIR})
set_source_files_properties(nccl_env.cpp PROPERTIES COMPILE_DEFINITIONS PEERLANE_LIBRARIES_FROM_COMMANDS="${libraries}")
if(TARGET peerlane_nccl)
  add_dependencies(peerlane_cli peerlane_nccl)
endif()

if(NOT SKBUILD)
  install(TARGETS peerlane_cli)
endif()
if(PEERLANE_TESTS)
  add_subdirectory(${PROJECT_SOURCE_DIR}/tests/cli tests)
endif()
