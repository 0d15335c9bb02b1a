add_library(skerry_metal_simulator STATIC compiler.cpp simulator.cpp threads.cpp)
target_link_libraries(skerry_metal_simulator PUBLIC skerry_metal PRIVATE ${CMAKE_DL_LIBS})
target_include_directories(skerry_metal_simulator PUBLIC "${PROJECT_SOURCE_DIR}/tests")
target_link_options(skerry_metal_simulator INTERFACE "LINKER:--export-dynamic-symbol=skerry_sim_*")
set(paths "SIMULATOR_FOLDER=\"${CMAKE_CURRENT_SOURCE_DIR}\"" "SIMULATOR_CACHE=\"${PROJECT_BINARY_DIR}/metal-sim\""
          "SIMULATOR_CLANG=\"${PROJECT_SOURCE_DIR}/.env/simulator/bin/clang-19\"" "SIMULATOR_LINKER=\"${CMAKE_LINKER}\"")
set_source_files_properties(compiler.cpp PROPERTIES COMPILE_DEFINITIONS "${paths}")
# Neither sanitizers nor shadow stacks can follow a jump from one stack to another.
set_source_files_properties(threads.cpp PROPERTIES COMPILE_OPTIONS "-O2;-fno-sanitize=all;-fcf-protection=none")

target_sources(skerry PRIVATE registration.cpp)
target_link_libraries(skerry PRIVATE skerry_metal_simulator)
