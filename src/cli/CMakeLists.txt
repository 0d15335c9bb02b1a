find_package(CLI11 REQUIRED)
find_package(indicators REQUIRED)
find_library(LIBEDIT edit REQUIRED)
find_path(LIBEDIT_HEADERS histedit.h REQUIRED)
skerry_layer(cli USES api check server PRIVATE CLI11::CLI11 indicators::indicators ${LIBEDIT} EXCLUDE "main.cpp$")
target_include_directories(skerry_cli SYSTEM PRIVATE ${LIBEDIT_HEADERS})
# Most commands leave their work to the layers below, so more optimising would only lengthen the build.
target_compile_options(skerry_cli PRIVATE -Og)
set_source_files_properties(embed.cpp passages.cpp perplexity.cpp text_file.cpp tokenize.cpp
                            PROPERTIES COMPILE_OPTIONS "$<$<CONFIG:Release>:-O2>")
# Optimising CLI11 doubles its build time, to parse a dozen arguments.
set_source_files_properties(command.cpp PROPERTIES COMPILE_OPTIONS -O0
                            COMPILE_DEFINITIONS "SKERRY_VERSION=\"${PROJECT_VERSION}\"")

# Nothing refers to a command or a route, since each registers itself.
add_executable(skerry main.cpp)
add_executable(skerry_installed main.cpp)  # the same, but that the tests add no simulator to it
foreach(program skerry skerry_installed)
  target_link_libraries(${program} PRIVATE "$<LINK_LIBRARY:WHOLE_ARCHIVE,skerry_cli>")
  set_target_properties(${program} PROPERTIES LINK_LIBRARY_OVERRIDE_skerry_server WHOLE_ARCHIVE)
endforeach()
set_target_properties(skerry_installed PROPERTIES OUTPUT_NAME skerry RUNTIME_OUTPUT_DIRECTORY "${CMAKE_CURRENT_BINARY_DIR}")
