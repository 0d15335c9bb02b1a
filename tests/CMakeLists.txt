find_package(GTest REQUIRED)

# The *.cpp files of tests/FOLDER make the program FOLDER_test, which sees the listed layers.
function(skerry_tests folder)
  file(GLOB sources CONFIGURE_DEPENDS ${folder}/*.cpp)
  if(NOT sources)
    return()
  endif()
  list(TRANSFORM ARGN PREPEND skerry_)
  add_executable(${folder}_test ${sources})
  set_target_properties(${folder}_test PROPERTIES RUNTIME_OUTPUT_DIRECTORY "${CMAKE_CURRENT_BINARY_DIR}")
  target_compile_options(${folder}_test PRIVATE -O0)
  target_include_directories(${folder}_test PRIVATE "${CMAKE_CURRENT_SOURCE_DIR}")
  target_link_libraries(${folder}_test PRIVATE ${ARGN} GTest::gtest_main GTest::gmock)
  add_test(NAME ${folder} COMMAND ${folder}_test)
endfunction()

skerry_tests(base base portable)
skerry_tests(graph graph)
skerry_tests(plan plan reference)
skerry_tests(cpu cpu plan reference check)
skerry_tests(cuda cuda)
skerry_tests(check check)
skerry_tests(files files)
skerry_tests(tokenizer text)
skerry_tests(chat text)
skerry_tests(engine engine)

# Renders chat templates for tests/chat/test_*.py.
add_executable(render_template chat/driver/render_template.cpp)
set_target_properties(render_template PROPERTIES RUNTIME_OUTPUT_DIRECTORY "${CMAKE_CURRENT_BINARY_DIR}")
target_compile_options(render_template PRIVATE -O0)
target_include_directories(render_template PRIVATE "${CMAKE_CURRENT_SOURCE_DIR}")
target_link_libraries(render_template PRIVATE skerry_text)

# Each folder's test_*.py files make one test, FOLDER_oracle.
file(GLOB oracle_folders CONFIGURE_DEPENDS RELATIVE "${CMAKE_CURRENT_SOURCE_DIR}" */test_*.py)
list(TRANSFORM oracle_folders REPLACE "/.*" "")
list(REMOVE_DUPLICATES oracle_folders)
foreach(folder IN LISTS oracle_folders)
  add_test(NAME ${folder}_oracle WORKING_DIRECTORY "${PROJECT_SOURCE_DIR}"
           COMMAND "${PROJECT_SOURCE_DIR}/.env/oracles/bin/python" -m pytest -q -rs -m "not slow" tests/${folder})
  set_tests_properties(${folder}_oracle PROPERTIES ENVIRONMENT "SKERRY_BUILD=${PROJECT_BINARY_DIR}" LABELS oracle)
endforeach()
