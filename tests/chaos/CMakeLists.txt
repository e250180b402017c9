file(GLOB chaos_sources CONFIGURE_DEPENDS *.cpp)
add_executable(peerlane_chaos ${chaos_sources})
target_link_libraries(peerlane_chaos PRIVATE peerlane_test_support)
target_compile_options(peerlane_chaos PRIVATE -O0)
precompile_common_headers(peerlane_chaos <random> <fmt/core.h> <gtest/gtest.h>)
add_dependencies(peerlane_chaos peerlane_sim_verbs)

# The simulated driver and verbs stand in for whatever hardware there is.
set(stand_ins ${PROJECT_BINARY_DIR}/sim-verbs)
set(on_gpu "")
if(TARGET peerlane_sim_cuda)
  add_dependencies(peerlane_chaos peerlane_sim_cuda)
  string(APPEND stand_ins ":${PROJECT_BINARY_DIR}/sim")
  set(on_gpu --gpu)
endif()

# The three take a minute in all, and 10 s under a sanitizer.
function(add_chaos name)
  set(seconds 20)
  if(PEERLANE_SANITIZE)
    set(seconds 3.3)
  endif()
  add_test(NAME ${name} COMMAND ${PROJECT_SOURCE_DIR}/scripts/in-own-network $<TARGET_FILE:peerlane_chaos>
                                --seconds ${seconds} ${ARGN})
  set_tests_properties(${name} PROPERTIES LABELS chaos TIMEOUT 300 SKIP_RETURN_CODE 77 PROCESSORS 2
                       ENVIRONMENT_MODIFICATION LD_LIBRARY_PATH=path_list_prepend:${stand_ins})
endfunction()

add_chaos(chaos_host --seed 1)
add_chaos(chaos_devices --seed 2 --rdma ${on_gpu})
add_chaos(chaos_apart --seed 3 --rdma --apart)
