find_package(CLI11 REQUIRED)
find_package(indicators REQUIRED)
find_library(LIBEDIT edit REQUIRED)
find_path(LIBEDIT_HEADERS histedit.h REQUIRED)
skerry_layer(cli USES api check server PRIVATE CLI11::CLI11 indicators::indicators ${LIBEDIT} EXCLUDE "main.cpp$")
target_include_directories(skerry_cli SYSTEM PRIVATE ${LIBEDIT_HEADERS})
# Optimising CLI11 doubles its build time, to parse a dozen arguments.
set_source_files_properties(command.cpp PROPERTIES COMPILE_OPTIONS -O0
                            COMPILE_DEFINITIONS "SKERRY_VERSION=\"${PROJECT_VERSION}\"")

# Nothing refers to a command or a route, since each registers itself.
add_executable(skerry main.cpp)
target_link_libraries(skerry PRIVATE "$<LINK_LIBRARY:WHOLE_ARCHIVE,skerry_cli>")
set_target_properties(skerry PROPERTIES LINK_LIBRARY_OVERRIDE_skerry_server WHOLE_ARCHIVE)

# An installed program finds the packaged libraries beside itself, and the system's where they are.
set_target_properties(skerry PROPERTIES INSTALL_RPATH "$ORIGIN/../lib")
install(TARGETS skerry RUNTIME_DEPENDENCY_SET libraries)
install(RUNTIME_DEPENDENCY_SET libraries DESTINATION lib POST_EXCLUDE_REGEXES "^/(usr/)?lib")
install(FILES "${PROJECT_SOURCE_DIR}/LICENSE" DESTINATION .)
