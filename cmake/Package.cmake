# `cmake --install BUILD --component library` gives libskerry, its headers and a package for find_package(skerry).
include(CMakePackageConfigHelpers)
set(component COMPONENT library EXCLUDE_FROM_ALL)
find_package(fmt REQUIRED)

install(TARGETS skerry_library EXPORT skerry RUNTIME_DEPENDENCY_SET library_needs LIBRARY DESTINATION lib ${component})
install(RUNTIME_DEPENDENCY_SET library_needs DESTINATION lib ${component} POST_EXCLUDE_REGEXES "^/(usr/)?lib")
install(EXPORT skerry NAMESPACE skerry:: FILE skerryTargets.cmake DESTINATION lib/cmake/skerry ${component})

file(CONFIGURE OUTPUT skerryConfig.cmake @ONLY CONTENT [[
include(CMakeFindDependencyMacro)
find_dependency(fmt @fmt_VERSION@ HINTS "@fmt_DIR@")
include("${CMAKE_CURRENT_LIST_DIR}/skerryTargets.cmake")
]])
write_basic_package_version_file(skerryConfigVersion.cmake COMPATIBILITY SameMinorVersion)
install(FILES "${CMAKE_CURRENT_BINARY_DIR}/skerryConfig.cmake" "${CMAKE_CURRENT_BINARY_DIR}/skerryConfigVersion.cmake"
        DESTINATION lib/cmake/skerry ${component})

install(CODE "set(source [[${PROJECT_SOURCE_DIR}]])\nset(build [[${PROJECT_BINARY_DIR}]])" ${component})
install(SCRIPT "${CMAKE_CURRENT_LIST_DIR}/InstallHeaders.cmake" ${component})
