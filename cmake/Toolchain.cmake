set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_CXX_EXTENSIONS OFF)
set(CMAKE_CXX_SCAN_FOR_MODULES OFF)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
set(CMAKE_RUNTIME_OUTPUT_DIRECTORY "${PROJECT_BINARY_DIR}/bin")

# -O3 costs build time and gains nothing outside the kernels, whose targets ask for it themselves.
string(REPLACE "-O3" "-O2" CMAKE_CXX_FLAGS_RELEASE "${CMAKE_CXX_FLAGS_RELEASE}")
add_compile_options("$<$<COMPILE_LANGUAGE:CXX>:-Wall;-Wextra;-Wno-missing-field-initializers>"
                    "$<$<COMPILE_LANG_AND_ID:CXX,GNU>:-Wno-restrict>")

# GCC folds functions that look alike but keeps the value ranges of only one, which gives wrong products in GCC 12.
if(CMAKE_CXX_COMPILER_ID STREQUAL "GNU")
  add_compile_options("$<$<COMPILE_LANGUAGE:CUDA>:-Xcompiler=-fno-ipa-icf>" "$<$<COMPILE_LANGUAGE:CXX>:-fno-ipa-icf>")
endif()

# How an installed file names its own folder.
if(APPLE)
  set(SKERRY_ORIGIN "@loader_path")
else()
  set(SKERRY_ORIGIN "$ORIGIN")
endif()

find_program(CCACHE ccache)
if(CCACHE)
  # Relative paths let clones in different folders share one cache.
  set(CMAKE_CUDA_COMPILER_LAUNCHER "${CCACHE}" "base_dir=${PROJECT_SOURCE_DIR}")
  # Depend mode saves each miss a run of the preprocessor. Precompiled headers are cached only with this sloppiness.
  set(CMAKE_CXX_COMPILER_LAUNCHER ${CMAKE_CUDA_COMPILER_LAUNCHER} depend_mode=true sloppiness=pch_defines,time_macros)
endif()

# The packaged libraries need the C++ runtime that comes with them, which is newer than most compilers' own.
foreach(prefix IN LISTS CMAKE_PREFIX_PATH)
  link_directories("${prefix}/lib")
endforeach()
