skerry_layer(reference USES graph)
