# What `cmake --install` leaves. The component `program` is the skerry command, and `library` is libskerry with its
# headers and its packages for CMake and pkg-config. Either works wherever its folder is moved to.
include(CMakePackageConfigHelpers)
find_package(fmt REQUIRED)

# The libraries that are not the system's go along, in a folder of their own so that no other program picks them up.
set(carried lib/skerry)
set(system "^/(usr/)?lib")
set_target_properties(skerry_installed PROPERTIES INSTALL_RPATH "${SKERRY_ORIGIN}/../${carried}")
set_target_properties(skerry_library PROPERTIES INSTALL_RPATH "${SKERRY_ORIGIN}/skerry")

# Their licences, and those of the libraries that are compiled in. scripts/setup_env.py gathers most of them.
file(READ "${CMAKE_CURRENT_LIST_DIR}/notices.txt" notices)
file(GLOB texts CONFIGURE_DEPENDS "${PROJECT_SOURCE_DIR}/.env/libs/notices/*"
                                  "${PROJECT_SOURCE_DIR}/.env/http/notices/cpp-httplib")
list(FILTER texts EXCLUDE REGEX "/gtest$")
if(APPLE)
  file(GLOB_RECURSE metal_cpp "${PROJECT_SOURCE_DIR}/.env/apple/mlx/include/metal_cpp/LICENSE*")
  list(APPEND texts ${metal_cpp})
endif()
macro(add_notice_from_header name header)
  file(READ "${header}" text)
  string(FIND "${text}" "\n#" end)
  string(SUBSTRING "${text}" 0 ${end} text)
  string(APPEND notices "\n==== ${name} ====\n\n${text}")
endmacro()
if(SKERRY_HAS_CUDA)
  find_path(CUB cub/cub.cuh HINTS ${CMAKE_CUDA_TOOLKIT_INCLUDE_DIRECTORIES} PATH_SUFFIXES cccl REQUIRED)
  add_notice_from_header(CUB "${CUB}/cub/cub.cuh")
endif()
if(SKBUILD)
  add_notice_from_header(robin-map "${SKERRY_NANOBIND}/ext/robin_map/include/tsl/robin_map.h")
  file(GLOB nanobind "${SKERRY_NANOBIND}-*.dist-info/licenses/LICENSE")
  file(READ "${nanobind}" text)
  string(APPEND notices "\n==== nanobind ====\n\n${text}")
endif()
foreach(file IN LISTS texts)
  file(READ "${file}" text)
  cmake_path(GET file FILENAME name)
  string(APPEND notices "\n==== ${name} ====\n\n${text}")
endforeach()
file(WRITE "${PROJECT_BINARY_DIR}/THIRD_PARTY_NOTICES.txt" "${notices}")
set(papers "${PROJECT_SOURCE_DIR}/LICENSE" "${PROJECT_SOURCE_DIR}/CHANGELOG.md"
           "${PROJECT_BINARY_DIR}/THIRD_PARTY_NOTICES.txt")

if(SKBUILD)
  set(component COMPONENT python)
  install(TARGETS skerry_installed skerry_library RUNTIME_DEPENDENCY_SET python_needs
          RUNTIME DESTINATION skerry/bin ${component}
          LIBRARY DESTINATION skerry/lib ${component} NAMELINK_SKIP)
  # A process has one C++ runtime, and NumPy may have loaded the system's already.
  install(RUNTIME_DEPENDENCY_SET python_needs DESTINATION skerry/${carried} ${component}
          PRE_EXCLUDE_REGEXES "^libstdc" "^libgcc_s" POST_EXCLUDE_REGEXES "${system}")
  install(FILES ${papers} DESTINATION skerry ${component})
  return()
endif()

install(TARGETS skerry_installed RUNTIME_DEPENDENCY_SET program_needs COMPONENT program)
install(TARGETS skerry_library EXPORT skerry RUNTIME_DEPENDENCY_SET library_needs
        LIBRARY DESTINATION lib COMPONENT library)
foreach(part program library)
  install(RUNTIME_DEPENDENCY_SET ${part}_needs DESTINATION ${carried} COMPONENT ${part} POST_EXCLUDE_REGEXES "${system}")
  install(FILES ${papers} DESTINATION share/doc/skerry COMPONENT ${part})
endforeach()

set(component COMPONENT library)
install(EXPORT skerry NAMESPACE skerry:: FILE skerryConfig.cmake DESTINATION lib/cmake/skerry ${component})
write_basic_package_version_file(skerryConfigVersion.cmake COMPATIBILITY SameMinorVersion)
install(FILES "${PROJECT_BINARY_DIR}/skerryConfigVersion.cmake" DESTINATION lib/cmake/skerry ${component})

file(CONFIGURE OUTPUT skerry.pc @ONLY CONTENT [[
prefix=${pcfiledir}/../..
libdir=${prefix}/lib
includedir=${prefix}/include

Name: skerry
Description: A tensor-graph library and GGUF inference engine
Version: @PROJECT_VERSION@
Cflags: -I${includedir} -I${includedir}/skerry/third_party -DFMT_HEADER_ONLY
Libs: -L${libdir} -Wl,-rpath,${libdir} -lskerry
]])
install(FILES "${PROJECT_BINARY_DIR}/skerry.pc" DESTINATION lib/pkgconfig ${component})

# The C++ headers use fmt, so its headers go along.
get_target_property(fmt_headers fmt::fmt INTERFACE_INCLUDE_DIRECTORIES)
install(DIRECTORY "${fmt_headers}/fmt" DESTINATION include/skerry/third_party ${component})
target_include_directories(skerry_library INTERFACE $<INSTALL_INTERFACE:include/skerry/third_party>)
target_compile_definitions(skerry_library INTERFACE $<INSTALL_INTERFACE:FMT_HEADER_ONLY>)

install(CODE "set(source [[${PROJECT_SOURCE_DIR}]])\nset(build [[${PROJECT_BINARY_DIR}]])" ${component})
install(SCRIPT "${CMAKE_CURRENT_LIST_DIR}/InstallHeaders.cmake" ${component})
