#pragma once

#include "portable/op.h"

namespace skerry::portable {

// positions [tokens] and frequencies [pairs] give [tokens, pairs, 2]: each angle's cosine and sine, times magnitude.
// With positions [sections, tokens], each section of the pairs turns by its own row.
struct RopeTable {
  SKERRY_CONST int32_t kInputs = 2, kMaxSections = 4;
  float magnitude = 1;
  int32_t sections = 0, sizes[kMaxSections] = {};
  int32_t interleaved = 0;  // sections take pairs in turn, and the first takes the turns of any that has run out

  template <class Rule>
  auto shape(Rule rule) const {
    const auto positions =
        sections == 0 ? rule.indices(0, "positions", {kAnySize}) : rule.indices(0, "positions", {sections, kAnySize});
    const int64_t pairs = rule.values(1, "frequencies", {kAnySize})[0];
    int64_t total = 0;
    for (int32_t section = 0; section < sections; ++section) {
      rule.within("a section", sizes[section], 0, pairs);
      total += sizes[section];
    }
    rule.require(sections == 0 || total == pairs, "the sections must hold all {} pairs, got {}", pairs, total);
    return rule.sizes({positions[-1], pairs, 2});
  }

  SKERRY_FN int32_t section_of(int32_t pair) const {
    if (interleaved != 0) return pair / sections < sizes[pair % sections] ? pair % sections : 0;
    int32_t section = 0;
    while (section + 1 < sections && pair >= sizes[section]) pair -= sizes[section++];
    return section;
  }

  template <class V, class In>
  SKERRY_FN V at(Coord where, In positions, In frequencies) const {
    const int32_t position = positions.integer({{0, 0, section_of(int32_t(where.axis[2])), where.axis[1]}});
    // Models are trained with the angle rounded to f32.
    const V angle = V(float(position) * float(frequencies({{0, 0, 0, where.axis[2]}})));
    return V(magnitude) * (where.axis[3] == 0 ? cos(angle) : sin(angle));
  }
};

// Rotates the first 2 * pairs elements of each head of x [tokens, heads, size] by a RopeTable.
struct Rope {
  SKERRY_CONST int32_t kInputs = 2;
  int32_t split_halves = 0;  // pair i is elements i and i + pairs, where otherwise it is 2i and 2i + 1

  template <class Rule>
  auto shape(Rule rule) const {
    const auto x = rule.values(0, "x", {kAnySize, kAnySize, kAnySize});
    const int64_t pairs = rule.values(1, "the table", {x[0], kAnySize, 2})[1];
    rule.require(2 * pairs <= x[2], "{} pairs do not fit in heads of size {}", pairs, x[2]);
    return x;
  }

  SKERRY_FN Alike alike(int32_t axis, Coord, Source x, Source table) const {
    return {axis < 3 ? kRestOfRow : 1, {x.strides.axis[axis], axis == 1 ? table.strides.axis[1] : 0}};
  }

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
