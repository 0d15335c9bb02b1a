add_subdirectory(reference)
add_subdirectory(cpu)
skerry_layer(backends USES graph PRIVATE skerry_reference skerry_cpu EXCLUDE "/src/backends/[^/]+/")
