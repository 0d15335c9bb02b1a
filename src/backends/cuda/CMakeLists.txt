if(NOT SKERRY_HAS_CUDA)
  skerry_layer(cuda USES graph ONLY absent.cpp chain/admission.cpp chain/dependencies.cpp)
  return()
endif()

find_package(CUDAToolkit REQUIRED)
skerry_layer(cuda USES graph PRIVATE CUDA::cudart_static EXCLUDE "absent.cpp$")
# Fast division is within two units in the last place, and keeps a slow path out of every unrolled epilogue.
target_compile_options(skerry_cuda PRIVATE
  "$<$<COMPILE_LANGUAGE:CUDA>:--expt-relaxed-constexpr;-prec-div=false;-prec-sqrt=false;-Xcompiler=-Wall>")
# It reads the layout in which the CPU keeps a matrix.
set_source_files_properties(kernels/pack_bands.cu PROPERTIES INCLUDE_DIRECTORIES "${PROJECT_BINARY_DIR}/layers/cpu")
