find_package(OpenSSL REQUIRED COMPONENTS Crypto)
# Only its header. The package's prefix also holds an OpenSSL, which must not displace the one that libcurl uses.
find_file(HTTPLIB httplib.h HINTS "${PROJECT_SOURCE_DIR}/.env/http/include" REQUIRED)
file(CONFIGURE OUTPUT include/httplib.h CONTENT "#include \"${HTTPLIB}\"\n")

set(page_files page/page.html page/page.css page/markdown.js page/page.js)
set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${page_files})
foreach(file IN LISTS page_files)
  cmake_path(GET file FILENAME name)
  file(READ ${file} ${name})
endforeach()
string(CONFIGURE "${page.html}" page @ONLY)
file(CONFIGURE OUTPUT include/page.inc CONTENT "R\"page(@page@)page\"" @ONLY)

skerry_layer(server USES engine PRIVATE OpenSSL::Crypto)
target_include_directories(skerry_server SYSTEM PRIVATE "${CMAKE_CURRENT_BINARY_DIR}/include")
set_source_files_properties(protocols/supervision.cpp PROPERTIES COMPILE_DEFINITIONS "SKERRY_VERSION=\"${PROJECT_VERSION}\"")
# Its time goes to system calls, and more optimising would only lengthen the build.
target_compile_options(skerry_server PRIVATE -Og)
