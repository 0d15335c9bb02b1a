#pragma once

#include "portable/op.h"

namespace skerry::portable {

// A scalar, which a view spreads over any shape.
struct Fill {
  SKERRY_CONST int32_t kInputs = 0;
  float value = 0;

  template <class Rule>
  auto shape(Rule rule) const {
    return rule.sizes({});
  }

  template <class V>
  SKERRY_FN V at(Coord) const {
    return V(value);
  }
};

struct Arange {
  SKERRY_CONST int32_t kInputs = 0;
  int64_t count = 0;
  float start = 0, step = 1;

  template <class Rule>
  auto shape(Rule rule) const {
    return rule.sizes({count});
  }

  template <class V>
  SKERRY_FN V at(Coord where) const {
    return V(start) + V(step) * V(float(where.axis[3]));
  }
};

// [heads, 1, 1]. Slopes fall geometrically to 2^-max_bias over a power of two of heads, and the rest go between them.
struct AlibiSlopes {
  SKERRY_CONST int32_t kInputs = 0;
  int64_t heads = 1;
  float max_bias = 8;

  template <class Rule>
  auto shape(Rule rule) const {
    return rule.sizes({heads, 1, 1});
  }

  template <class V>
  SKERRY_FN V at(Coord where) const {
    const int64_t head = where.axis[1];
    int64_t power = 1;
    while (2 * power <= heads) power *= 2;
    const float steps = head < power ? float(head + 1) : float(head - power) + 0.5f;
    return exp(V(-0.69314718056f) * V(max_bias) * V(steps) / V(float(power)));
  }
};

}  // namespace skerry::portable
