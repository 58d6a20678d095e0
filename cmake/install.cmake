if(SKBUILD)
  # A wheel holds one copy of the library, for Python and for C. It can hold no symbolic link, so the
  # soname is plain libfatwood.so, which also keeps it apart from a libfatwood.so.1 of the system's.
  set_target_properties(fatwood_static PROPERTIES EXCLUDE_FROM_ALL ON)
  install(TARGETS fatwood EXPORT fatwood-targets)
  # The loader does not look in a Python package unless it is told to.
  set(pkgconfig_rpath " -Wl,-rpath,\${libdir}")
else()
  # The ABI only grows, so the soname stays as it is from release to release.
  set_target_properties(fatwood PROPERTIES SOVERSION 1 VERSION 1.${PROJECT_VERSION})
  install(TARGETS fatwood fatwood_static EXPORT fatwood-targets)
endif()
install(DIRECTORY include/fatwood ${generated}/fatwood TYPE INCLUDE)

include(CMakePackageConfigHelpers)
set(package_dir ${CMAKE_INSTALL_LIBDIR}/cmake/fatwood)
# Source written for any earlier release still builds.
write_basic_package_version_file(fatwood-config-version.cmake COMPATIBILITY AnyNewerVersion)
install(EXPORT fatwood-targets NAMESPACE fatwood:: DESTINATION ${package_dir})
install(FILES cmake/fatwood-config.cmake ${PROJECT_BINARY_DIR}/fatwood-config-version.cmake
        DESTINATION ${package_dir})

# Relative to the file itself, so that `cmake --install --prefix` needs no new configuration.
file(RELATIVE_PATH headers_from_pkgconfig
     ${CMAKE_INSTALL_FULL_LIBDIR}/pkgconfig ${CMAKE_INSTALL_FULL_INCLUDEDIR})
configure_file(cmake/fatwood.pc.in fatwood.pc @ONLY)
install(FILES ${PROJECT_BINARY_DIR}/fatwood.pc DESTINATION ${CMAKE_INSTALL_LIBDIR}/pkgconfig)
