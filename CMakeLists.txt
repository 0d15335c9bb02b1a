cmake_minimum_required(VERSION 3.25...4.4)
project(skerry VERSION 0.1.0 LANGUAGES CXX)

option(SKERRY_CUDA "Build the CUDA back end where nvcc is found" ON)
option(SKERRY_PYTHON "Build the Python package" ON)
option(SKERRY_TESTS "Build the tests" ON)
option(SKERRY_FUZZ "Link tests/fuzz with libFuzzer" OFF)

if(SKBUILD)
  set(CMAKE_PREFIX_PATH "${PROJECT_SOURCE_DIR}/.env/libs" ${CMAKE_PREFIX_PATH})
endif()

include(cmake/Toolchain.cmake)
include(cmake/Cuda.cmake)
include(cmake/Layers.cmake)

# Each layer may use only those before it.
add_subdirectory(src/base)
add_subdirectory(src/portable)
add_subdirectory(src/graph)
add_subdirectory(src/plan)
add_subdirectory(src/backends)
add_subdirectory(src/check)
add_subdirectory(src/files)
add_subdirectory(src/text)
add_subdirectory(src/models)
add_subdirectory(src/ranks)
add_subdirectory(src/engine)
add_subdirectory(src/api)
add_subdirectory(src/server)
add_subdirectory(src/cli)
include(cmake/Precompiled.cmake)

if(SKERRY_PYTHON)
  add_subdirectory(python)
endif()

include(cmake/Package.cmake)

if(SKERRY_TESTS)
  enable_testing()
  add_subdirectory(examples)
  add_subdirectory(tests)
endif()
