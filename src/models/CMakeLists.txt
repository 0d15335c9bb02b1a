skerry_layer(models USES graph files)
