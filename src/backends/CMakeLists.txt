add_subdirectory(reference)
add_subdirectory(cpu)
add_subdirectory(cuda)
add_subdirectory(metal)
skerry_layer(backends USES graph PRIVATE skerry_reference skerry_cpu skerry_cuda skerry_metal
             EXCLUDE "/src/backends/[^/]+/")
