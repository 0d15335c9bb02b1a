# Builds the package in BUILD/python, or for a wheel. A checkout uses the Python of its tests, once that is set up.
if(NOT SKBUILD)
  set(Python_EXECUTABLE "${PROJECT_SOURCE_DIR}/.env/oracles/bin/python" CACHE FILEPATH "")
  file(GLOB nanobind_ROOT CONFIGURE_DEPENDS "${PROJECT_SOURCE_DIR}/.env/bindings/lib/python3.??/site-packages/nanobind")
  file(GLOB interpreter CONFIGURE_DEPENDS "${Python_EXECUTABLE}")
  if(NOT nanobind_ROOT OR NOT interpreter)
    message(STATUS "Building without Python, which needs the groups oracles and bindings of scripts/setup_env.py")
    return()
  endif()
endif()
find_package(Python 3.11 REQUIRED COMPONENTS Interpreter Development.Module)
find_package(nanobind CONFIG REQUIRED)

set(package "${CMAKE_CURRENT_BINARY_DIR}/skerry")
file(GLOB sources CONFIGURE_DEPENDS *.cpp)
nanobind_add_module(skerry_module NB_SUPPRESS_WARNINGS ${sources})
target_link_libraries(skerry_module PRIVATE skerry::skerry)
set_source_files_properties(module.cpp PROPERTIES COMPILE_DEFINITIONS "SKERRY_VERSION=\"${PROJECT_VERSION}\"")
set_source_files_properties(arrays.cpp PROPERTIES COMPILE_OPTIONS -O3)
set_target_properties(skerry_module PROPERTIES OUTPUT_NAME _core LIBRARY_OUTPUT_DIRECTORY "${package}"
                                               INSTALL_RPATH "${SKERRY_ORIGIN}/lib;${SKERRY_ORIGIN}/lib/skerry")

file(GLOB files CONFIGURE_DEPENDS skerry/*.py skerry/py.typed)
file(MAKE_DIRECTORY "${package}")
foreach(file IN LISTS files)
  configure_file("${file}" "${package}/" COPYONLY)
endforeach()

add_custom_command(OUTPUT "${package}/_core/__init__.pyi" DEPENDS skerry_module stubs.pattern VERBATIM
                   COMMAND Python::Interpreter "${NB_DIR}/stubgen.py" -q -r -i . -m skerry._core -O "${package}"
                           -p "${CMAKE_CURRENT_SOURCE_DIR}/stubs.pattern")
add_custom_target(skerry_python ALL DEPENDS "${package}/_core/__init__.pyi")

if(SKBUILD)
  install(TARGETS skerry_module LIBRARY DESTINATION skerry COMPONENT python)
  install(DIRECTORY "${package}/_core" DESTINATION skerry COMPONENT python)
  set(SKERRY_NANOBIND "${NB_DIR}" PARENT_SCOPE)  # for its licence
endif()
