skerry_layer(ranks USES plan backends models PRIVATE skerry_cuda ${CMAKE_DL_LIBS})
set_source_files_properties(job.cpp PROPERTIES COMPILE_DEFINITIONS "SKERRY_VERSION=\"${PROJECT_VERSION}\"")
