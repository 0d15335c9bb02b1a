// The maths that ops may call. Ops are templates on their value type V: float on a GPU, double in the reference and
// a SIMD vector on the CPU. V has + - * /, comparisons and a constructor from float; a vector type overloads the
// functions below in its own namespace.
#pragma once

#include "portable/dialect.h"

#if !defined(__METAL_VERSION__)
#include <cmath>
#endif

namespace skerry::portable {

#if defined(__METAL_VERSION__)
// Metal has no erfc, expm1 or log1p: backends/metal/kernels/functions.h defines these three.
SKERRY_FN float erfc(float x);
SKERRY_FN float expm1(float x);
SKERRY_FN float log1p(float x);
namespace library = ::metal;
#else
using std::erfc;
using std::expm1;
using std::log1p;
namespace library = std;
#endif

using library::ceil;
using library::cos;
using library::exp;
using library::fabs;
using library::floor;
using library::log;
using library::rint;
using library::sin;
using library::sqrt;
using library::tanh;
using library::trunc;

template <class V>
SKERRY_FN V select(bool condition, V if_true, V if_false) {
  return condition ? if_true : if_false;
}

// These three pass NaN on.
template <class V>
SKERRY_FN V larger(V a, V b) {
  return select(a != a, a, select(a > b, a, b));  // NOLINT(misc-redundant-expression)
}

template <class V>
SKERRY_FN V smaller(V a, V b) {
  return select(a != a, a, select(a < b, a, b));  // NOLINT(misc-redundant-expression)
}

template <class V>
SKERRY_FN V clamped(V x, float low, float high) {
  return select(x < V(low), V(low), select(x > V(high), V(high), x));
}

// Never negative.
SKERRY_FN int64_t modulo(int64_t value, int64_t size) {
  if (value >= 0 && value < size) return value;
  const int64_t rest = value % size;
  return rest < 0 ? rest + size : rest;
}

}  // namespace skerry::portable
