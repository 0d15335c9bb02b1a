add_subdirectory(reference)
add_subdirectory(cpu)
add_subdirectory(cuda)
skerry_layer(backends USES graph PRIVATE skerry_reference skerry_cpu skerry_cuda EXCLUDE "/src/backends/[^/]+/")
