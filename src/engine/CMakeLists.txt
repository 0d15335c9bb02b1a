skerry_layer(engine USES plan backends models text)
