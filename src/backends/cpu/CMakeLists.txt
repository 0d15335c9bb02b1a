find_package(hwy REQUIRED)
skerry_layer(cpu USES graph PRIVATE hwy::hwy)
