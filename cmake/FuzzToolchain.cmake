# The clang of .env/fuzz, with the system's headers and C++ library in place of conda's.
set(CMAKE_CXX_COMPILER "${CMAKE_CURRENT_LIST_DIR}/../.env/fuzz/bin/clang++-19")
execute_process(COMMAND g++ -print-libgcc-file-name OUTPUT_VARIABLE libgcc COMMAND_ERROR_IS_FATAL ANY)
cmake_path(GET libgcc PARENT_PATH gcc)
set(CMAKE_CXX_FLAGS_INIT "--no-default-config --sysroot=/ --gcc-install-dir=${gcc}")
