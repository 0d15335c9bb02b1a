skerry_layer(graph USES base portable)
