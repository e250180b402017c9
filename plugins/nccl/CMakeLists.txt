add_library(peerlane_nccl MODULE at_exit.cpp connection.cpp environment.cpp forwarder.cpp meeting.cpp network.cpp
                                 porters.cpp receiver.cpp report.cpp sender.cpp spool.cpp switchboard.cpp tables.cpp
                                 trays.cpp)
set_target_properties(peerlane_nccl PROPERTIES OUTPUT_NAME nccl-net-peerlane
                                               LINK_DEPENDS ${CMAKE_CURRENT_SOURCE_DIR}/exports.map)
target_link_libraries(peerlane_nccl PRIVATE peerlane_static fmt::fmt)
# It has its own peerlane, apart from any other in the process. NCCL unloads a plugin with the last communicator,
# when some of that library's threads may still be idling.
target_link_options(peerlane_nccl PRIVATE LINKER:--version-script=${CMAKE_CURRENT_SOURCE_DIR}/exports.map
                                          LINKER:-z,nodelete)

# `peerlane nccl-env` looks in these places.
if(SKBUILD)
  install(TARGETS peerlane_nccl LIBRARY DESTINATION peerlane/lib COMPONENT wheel)
else()
  install(TARGETS peerlane_nccl LIBRARY DESTINATION ${CMAKE_INSTALL_LIBDIR})
endif()
