skerry_layer(check USES plan reference)
