# Cuts peerlane_tests into ctest entries.

# add_run(NAME FILTER LABELS... [ENV VARIABLE=VALUE...])
#
#   sim      on the simulated driver. It takes only the cases that need a GPU, whose names begin with "Gpu"
#   verbs    on the simulated verbs
#   apart    makes network namespaces
#   matrix   many wirings run the same code, so a sanitizer gets a third of them
#   repeat   other entries run the same code, so a sanitizer gets none
#
# Entries without "sim" use a real GPU where there is one.
function(add_run name filter)
  cmake_parse_arguments(PARSE_ARGV 2 run "" "" ENV)
  set(labels ${run_UNPARSED_ARGUMENTS})
  if(PEERLANE_SANITIZE AND "repeat" IN_LIST labels)
    return()
  endif()
  list(TRANSFORM run_ENV REPLACE "^([^=]+)=" "\\1=set:")
  if("sim" IN_LIST labels)
    list(APPEND run_ENV LD_LIBRARY_PATH=path_list_prepend:${PROJECT_BINARY_DIR}/sim PEERLANE_TEST_REQUIRE_GPU=set:1)
  endif()
  if("verbs" IN_LIST labels)
    list(APPEND run_ENV LD_LIBRARY_PATH=path_list_prepend:${PROJECT_BINARY_DIR}/sim-verbs)
  endif()
  if(PEERLANE_SANITIZE AND "matrix" IN_LIST labels)
    list(APPEND run_ENV GTEST_TOTAL_SHARDS=set:3 GTEST_SHARD_INDEX=set:0)
  endif()
  set(launcher "")
  if("apart" IN_LIST labels)
    set(launcher ${PROJECT_SOURCE_DIR}/scripts/in-own-network)
  endif()
  add_test(NAME ${name} COMMAND ${launcher} $<TARGET_FILE:peerlane_tests> --gtest_filter=${filter})
  set_tests_properties(${name} PROPERTIES LABELS "${labels}" TIMEOUT 2400 SKIP_RETURN_CODE 77
                                          ENVIRONMENT_MODIFICATION "${run_ENV}")
endfunction()

# Adds the cases that match a pattern, less those of the earlier entries for the same driver. A last entry of
# "*" therefore runs each case exactly once.
function(add_cases name labels)
  set(patterns ${ARGN})
  set(driver real)
  if("sim" IN_LIST labels)
    set(driver simulated)
    list(TRANSFORM patterns PREPEND "Gpu")
  endif()
  list(JOIN patterns ":" wanted)
  add_run(${name} ${wanted}-${${driver}_taken} ${labels})
  set(${driver}_taken "${wanted}:${${driver}_taken}" PARENT_SCOPE)
endfunction()

add_cases(huge huge "*Huge.*")
set_tests_properties(huge PROPERTIES RUN_SERIAL TRUE)
add_cases(rdma_rails "host;verbs;apart" "Rdma*" "ApartRdma*")
add_cases(tcp_rails "host;apart" "Apart*")
add_cases(faults "host;faults" "*Fault*.*")
add_cases(conformance "host;matrix" "*Conformance.*" "*LargeCopy.*")
add_cases(properties host "*Property.*")
add_cases(revoke_race host "*RevokeRace.*")
add_cases(messages host "*Message*.*")
add_cases(api host "*")

# Whatever runs on tcp, again: between two machines, and on rdma.
set(on_tcp "Host/*/tcp_*-*Huge.*")
add_run(over_ipv4 ${on_tcp} host apart repeat ENV PEERLANE_TEST_APART=ipv4)
add_run(over_ipv6 ${on_tcp}:*Fault* host apart repeat ENV PEERLANE_TEST_APART=ipv6)
add_run(over_tls ${on_tcp} host apart matrix ENV PEERLANE_TEST_APART=tls)
add_run(over_rdma "Host/*/rdma_*-*Huge.*" host verbs apart matrix ENV PEERLANE_TEST_APART=ipv4 PEERLANE_TEST_LANE=rdma)

if(TARGET peerlane_sim_cuda)
  add_dependencies(peerlane_tests peerlane_sim_cuda)
  # Copies of over 4 GiB are left to a real GPU.
  set(simulated_taken "Gpu/Huge.*")
  add_cases(sim_huge "sim;huge" "*Huge.*")
  add_cases(sim_gpudirect "sim;verbs" "Rdma*")
  add_cases(sim_faults "sim;faults" "*Fault*.*")
  add_cases(sim_machines sim "Machines*.*")
  add_cases(sim_conformance_shm "sim;matrix" "/Conformance.*/shm*")
  add_cases(sim_conformance_tcp "sim;matrix" "/Conformance.*/tcp*")
  add_cases(sim_conformance_mapped "sim;matrix" "*Conformance.*")
  add_cases(sim_large_copies sim "*LargeCopy.*")
  add_cases(sim_properties sim "*Property.*")
  add_cases(sim_revoke_race sim "*RevokeRace.*")
  add_cases(sim_graphs sim "*Graph*.*")
  add_cases(sim_message_matrix sim "*MessageMatrix.*" "*MessageShapes.*")
  add_cases(sim_messages sim "*Message*.*")
  add_cases(sim_channels sim "*Channel*.*")
  add_cases(sim_streams sim "*Stream*.*")
  add_cases(sim_api sim "*")
  # InfiniBand here, and RoCE above.
  add_run(sim_over_rdma "Gpu/*/rdma_*-*Huge.*" sim verbs matrix ENV PEERLANE_TEST_LANE=rdma PEERLANE_SIM_NICS=sim0:ib)
endif()
