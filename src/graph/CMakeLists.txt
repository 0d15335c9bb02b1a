skerry_layer(graph USES base portable)
# Unpacking whole tensors needs the vectoriser.
set_source_files_properties(type.cpp PROPERTIES COMPILE_OPTIONS -O3)
