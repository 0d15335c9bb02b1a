// The maths that ops may call. Ops are templates on their value type V: float on a GPU, double in the reference and
// a SIMD vector on the CPU. V has + - * /, comparisons and a constructor from float; a vector type overloads the
// functions below in its own namespace.
#pragma once

#include <cmath>

#include "portable/dialect.h"

namespace skerry::portable {

using std::cos;
using std::exp;
using std::sin;
using std::sqrt;
using std::tanh;

template <class V>
SKERRY_FN V select(bool condition, V if_true, V if_false) {
  return condition ? if_true : if_false;
}

}  // namespace skerry::portable
