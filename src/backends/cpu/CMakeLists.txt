find_package(hwy REQUIRED)
skerry_layer(cpu USES graph PRIVATE hwy::hwy)

# Each target adds to the build's time, so only those that differ in what the kernels use are compiled.
set(targets "HWY_AVX3_DL|HWY_AVX2|HWY_SSE2|HWY_NEON_WITHOUT_AES|HWY_EMU128")
target_compile_definitions(skerry_cpu PRIVATE "HWY_DISABLED_TARGETS=(~(${targets}))" HWY_BROKEN_EMU128=0)

file(GLOB hot_sources CONFIGURE_DEPENDS kernels/*.cpp generic_launches.cpp row_launches.cpp packing.cpp)
set_source_files_properties(${hot_sources} PROPERTIES COMPILE_OPTIONS "$<$<CONFIG:Release>:-O3>;-Wno-psabi")
# Its loops are unrolled by hand, so -O3 would only add two thirds to the longest compilation.
set_source_files_properties(kernels/matmul.cpp PROPERTIES COMPILE_OPTIONS -Wno-psabi)
