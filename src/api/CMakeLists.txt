find_package(fmt REQUIRED)
skerry_layer(api USES engine)
target_include_directories(skerry_api PUBLIC "${PROJECT_SOURCE_DIR}/include")
set_source_files_properties(c_boundary.cpp PROPERTIES COMPILE_DEFINITIONS "SKERRY_VERSION=\"${PROJECT_VERSION}\"")
include("${PROJECT_SOURCE_DIR}/cmake/OpFields.cmake")
set_source_files_properties(op_table.cpp portable_ops.cpp PROPERTIES INCLUDE_DIRECTORIES "${CMAKE_CURRENT_BINARY_DIR}/include")
# These only build graphs, and optimising them would double their build time.
set_source_files_properties(op_table.cpp named_ops.cpp portable_ops.cpp PROPERTIES COMPILE_OPTIONS -O0)

# libskerry. The layers that users call go in whole, and the rest as far as those need them.
add_library(skerry_library SHARED $<TARGET_OBJECTS:skerry_api> $<TARGET_OBJECTS:skerry_graph>
                                  $<TARGET_OBJECTS:skerry_plan>)
add_library(skerry::skerry ALIAS skerry_library)
target_link_libraries(skerry_library PRIVATE skerry_engine PUBLIC $<BUILD_INTERFACE:fmt::fmt>)
target_include_directories(skerry_library INTERFACE
  "$<BUILD_INTERFACE:$<TARGET_PROPERTY:skerry_api,INTERFACE_INCLUDE_DIRECTORIES>>" $<INSTALL_INTERFACE:include>)
target_compile_features(skerry_library INTERFACE cxx_std_20)
if(NOT APPLE)
  # With a RUNPATH, a host that brings its own OpenSSL, as conda's Python does, would get half of it and half of the
  # system's. With an RPATH, this library searches where libcurl does.
  target_link_options(skerry_library PRIVATE LINKER:-Bsymbolic-functions LINKER:--disable-new-dtags)
endif()
set_target_properties(skerry_library PROPERTIES OUTPUT_NAME skerry EXPORT_NAME skerry
                      SOVERSION ${PROJECT_VERSION_MAJOR}.${PROJECT_VERSION_MINOR}
                      LIBRARY_OUTPUT_DIRECTORY "${PROJECT_BINARY_DIR}/lib")
