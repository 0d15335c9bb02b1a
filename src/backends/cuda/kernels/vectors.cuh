#pragma once

#include "backends/cuda/kernels/ptx.cuh"

namespace skerry::cuda {

SKERRY_DEVICE float4 operator+(float4 a, float4 b) { return {a.x + b.x, a.y + b.y, a.z + b.z, a.w + b.w}; }
SKERRY_DEVICE float4 operator*(float4 a, float4 b) { return {a.x * b.x, a.y * b.y, a.z * b.z, a.w * b.w}; }
SKERRY_DEVICE float4 operator*(float4 a, float b) { return a * float4{b, b, b, b}; }

template <class Function>
SKERRY_DEVICE float apply(Function f, float x) {
  return f(x);
}

template <class Function>
SKERRY_DEVICE float4 apply(Function f, float4 v) {
  return {f(v.x), f(v.y), f(v.z), f(v.w)};
}

template <class Function>
SKERRY_DEVICE float apply(Function f, float a, float b) {
  return f(a, b);
}

template <class Function>
SKERRY_DEVICE float4 apply(Function f, float4 a, float4 b) {
  return {f(a.x, b.x), f(a.y, b.y), f(a.z, b.z), f(a.w, b.w)};
}

SKERRY_DEVICE float sum_of_squares(float4 v) { return v.x * v.x + v.y * v.y + v.z * v.z + v.w * v.w; }
SKERRY_DEVICE float largest_magnitude(float4 v) {
  return fmaxf(fmaxf(fabsf(v.x), fabsf(v.y)), fmaxf(fabsf(v.z), fabsf(v.w)));
}

}  // namespace skerry::cuda
