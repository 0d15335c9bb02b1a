skerry_layer(plan USES graph)
