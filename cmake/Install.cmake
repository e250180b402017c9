include(CMakePackageConfigHelpers)

set(package_dir ${CMAKE_INSTALL_LIBDIR}/cmake/peerlane)
install(TARGETS peerlane EXPORT peerlane)
install(DIRECTORY include/peerlane TYPE INCLUDE)
install(EXPORT peerlane NAMESPACE peerlane:: FILE peerlane-config.cmake DESTINATION ${package_dir})
write_basic_package_version_file(peerlane-config-version.cmake COMPATIBILITY AnyNewerVersion)
install(FILES ${PROJECT_BINARY_DIR}/peerlane-config-version.cmake DESTINATION ${package_dir})

# Relative to itself, since `cmake --install --prefix` may put it anywhere.
file(RELATIVE_PATH prefix_from_pkgconfig ${CMAKE_INSTALL_FULL_LIBDIR}/pkgconfig ${CMAKE_INSTALL_PREFIX})
file(RELATIVE_PATH libraries_from_prefix ${CMAKE_INSTALL_PREFIX} ${CMAKE_INSTALL_FULL_LIBDIR})
file(RELATIVE_PATH headers_from_prefix ${CMAKE_INSTALL_PREFIX} ${CMAKE_INSTALL_FULL_INCLUDEDIR})
configure_file(cmake/peerlane.pc.in peerlane.pc @ONLY)
install(FILES ${PROJECT_BINARY_DIR}/peerlane.pc DESTINATION ${CMAKE_INSTALL_LIBDIR}/pkgconfig)
