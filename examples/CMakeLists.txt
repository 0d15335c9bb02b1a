# A project of its own, as yours would be. Skerry's build also includes it.
cmake_minimum_required(VERSION 3.25)
project(skerry_examples C CXX)
if(PROJECT_IS_TOP_LEVEL)
  find_package(skerry REQUIRED)
endif()

set(CMAKE_RUNTIME_OUTPUT_DIRECTORY "${PROJECT_BINARY_DIR}")
foreach(source network.cpp chat.cpp complete.c)
  cmake_path(GET source STEM name)
  add_executable(${name} ${source})
  target_link_libraries(${name} PRIVATE skerry::skerry)
endforeach()
