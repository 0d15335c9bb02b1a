// The maths that ops may call. Ops are templates on their value type V: float on a GPU, double in the reference and
// a SIMD vector on the CPU. V has + - * /, comparisons and a constructor from float; a vector type overloads the
// functions below in its own namespace.
#pragma once

#include <cmath>

#include "portable/dialect.h"

namespace skerry::portable {

using std::ceil;
using std::cos;
using std::erfc;
using std::exp;
using std::expm1;
using std::fabs;
using std::floor;
using std::log;
using std::log1p;
using std::rint;
using std::sin;
using std::sqrt;
using std::tanh;
using std::trunc;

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
