include(CMakePackageConfigHelpers)

set(package_dir ${CMAKE_INSTALL_LIBDIR}/cmake/peerlane)
install(TARGETS peerlane EXPORT peerlane)
install(DIRECTORY include/peerlane TYPE INCLUDE)
install(EXPORT peerlane NAMESPACE peerlane:: FILE peerlane-config.cmake DESTINATION ${package_dir})
write_basic_package_version_file(peerlane-config-version.cmake COMPATIBILITY AnyNewerVersion)
install(FILES ${PROJECT_BINARY_DIR}/peerlane-config-version.cmake DESTINATION ${package_dir})
