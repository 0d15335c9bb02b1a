skerry_layer(engine USES plan backends models ranks text)
