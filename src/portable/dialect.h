// What differs between the compilers that share src/portable. Code here keeps to the subset that all of them take:
// C++14 functions and templates over plain structs, with fixed-width integers and no standard library, lambdas,
// inheritance or double. Every pointer and reference names its address space.
#pragma once

#include <cstdint>

#if defined(__CUDACC__)
#define SKERRY_FN __host__ __device__ __forceinline__
#else
#define SKERRY_FN inline __attribute__((always_inline))
#endif

#define SKERRY_CONST static constexpr
#define SKERRY_MEMORY  // the address space of tensors
#define SKERRY_OWN     // the address space of a thread's variables

// A GPU keeps an array in registers only if the loops over it are unrolled.
#if defined(__CUDA_ARCH__)
#define SKERRY_UNROLLED _Pragma("unroll")
#else
#define SKERRY_UNROLLED
#endif
