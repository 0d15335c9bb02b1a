if(APPLE)
  skerry_layer(metal USES graph PRIVATE "-framework Foundation" "-framework Metal" EXCLUDE "absent.cpp$")
  find_path(METAL_CPP Metal/Metal.hpp HINTS "${PROJECT_SOURCE_DIR}/.env/apple/mlx/include/metal_cpp" REQUIRED)
  target_include_directories(skerry_metal SYSTEM PRIVATE "${METAL_CPP}")
else()
  skerry_layer(metal USES graph EXCLUDE "apple_driver.cpp$")
endif()

# Metal compiles the kernels at run time, so the library carries their text, and that of all they may include.
file(GLOB_RECURSE texts CONFIGURE_DEPENDS kernels/* "${PROJECT_SOURCE_DIR}/src/portable/*.h")
file(GLOB registries "${PROJECT_BINARY_DIR}/layers/portable/registry/*.h")
set(embedded "${CMAKE_CURRENT_BINARY_DIR}/embedded_sources.cpp")
set(script "${PROJECT_SOURCE_DIR}/cmake/EmbedSources.cmake")
add_custom_command(OUTPUT "${embedded}" DEPENDS ${texts} ${registries} "${script}" VERBATIM
                   COMMAND "${CMAKE_COMMAND}" "-Dfiles=${texts};${registries}" "-Doutput=${embedded}" -P "${script}")
target_sources(skerry_metal PRIVATE "${embedded}")
