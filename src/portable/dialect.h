// What differs between the compilers that share src/portable. Code here keeps to the subset that all of them take:
// functions and templates over plain structs, with fixed-width integers and no standard library, lambdas, inheritance
// or double. Every pointer and reference names its address space, and so does a method whose object lies in a tensor.
#pragma once

#if defined(__METAL_VERSION__)
#include <metal_stdlib>
#pragma clang diagnostic ignored "-Wc++17-extensions"
#define SKERRY_CONST static constant constexpr const
#define SKERRY_MEMORY device
#define SKERRY_OWN thread
#else
#include <cstdint>
#define SKERRY_CONST static constexpr
#define SKERRY_MEMORY  // the address space of tensors
#define SKERRY_OWN     // the address space of a thread's variables
#endif

#if defined(__CUDACC__)
#define SKERRY_FN __host__ __device__ __forceinline__
#else
#define SKERRY_FN inline __attribute__((always_inline))
#endif

// A GPU keeps an array in registers only if the loops over it are unrolled.
#if defined(__CUDA_ARCH__)
#define SKERRY_UNROLLED _Pragma("unroll")
#elif defined(__METAL_VERSION__)
#define SKERRY_UNROLLED _Pragma("clang loop unroll(full)")
#else
#define SKERRY_UNROLLED
#endif

namespace skerry::portable {

template <class To, class From>
SKERRY_FN To bit_cast(From from) {
#if defined(__METAL_VERSION__)
  return as_type<To>(from);
#else
  return __builtin_bit_cast(To, from);
#endif
}

}  // namespace skerry::portable
