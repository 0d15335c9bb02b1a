#pragma once

#include "portable/op.h"

namespace skerry::portable {

// positions [tokens] and frequencies [pairs] give [tokens, pairs, 2]: each angle's cosine and sine, times magnitude.
struct RopeTable {
  SKERRY_CONST int32_t kInputs = 2;
  float magnitude = 1;

  template <class V, class In>
  SKERRY_FN V at(Coord where, In positions, In frequencies) const {
    // Models are trained with the angle rounded to f32.
    const V angle = V(float(positions({{0, 0, 0, where.axis[1]}})) * float(frequencies({{0, 0, 0, where.axis[2]}})));
    return V(magnitude) * (where.axis[3] == 0 ? cos(angle) : sin(angle));
  }
};

// Rotates the first 2 * pairs elements of each head of x [tokens, heads, size] by a RopeTable.
struct Rope {
  SKERRY_CONST int32_t kInputs = 2;
  int32_t split_halves = 0;  // pair i is elements i and i + pairs, where otherwise it is 2i and 2i + 1

  // Element i of a head becomes x[i] * cos + sign * x[partner] * sin, with the angle of `pair`.
  struct Term {
    int32_t pair, partner;
    float sign;
  };

  SKERRY_FN Term term(int32_t i, int32_t pairs) const {
    if (split_halves == 0) return {i / 2, i ^ 1, i % 2 == 0 ? -1.0f : 1.0f};
    return i < pairs ? Term{i, i + pairs, -1.0f} : Term{i - pairs, i - pairs, 1.0f};
  }

  template <class V, class In>
  SKERRY_FN V at(Coord where, In x, In table) const {
    const int64_t token = where.axis[1], pairs = table.shape.axis[2];
    if (where.axis[3] >= 2 * pairs) return x(where);
    const Term t = term(int32_t(where.axis[3]), int32_t(pairs));
    const V partner = x({{0, token, where.axis[2], t.partner}});
    return x(where) * table({{0, token, t.pair, 0}}) + V(t.sign) * partner * table({{0, token, t.pair, 1}});
  }
};

}  // namespace skerry::portable
