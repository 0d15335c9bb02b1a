#pragma once

#include "portable/op.h"

namespace skerry::portable {

// Picks elements of each row by that row's indices. An index outside the row gives zero.
struct Take {
  SKERRY_CONST int32_t kInputs = 2;

  template <class Rule>
  auto shape(Rule rule) const {
    auto pattern = rule.elements(0, "x");
    rule.has_axis(pattern, -1);
    pattern[-1] = kAnySize;
    return rule.indices(1, "indices", pattern);
  }

  SKERRY_FN Run from(Coord where, Source x, Source indices) const {
    where.axis[3] = indices.integer(where);
    return where.axis[3] >= 0 && where.axis[3] < x.shape.axis[3] ? x.run(where, 1) : run_of(0, 1);
  }
};

// For each number below `count`, the last place at which `indices` holds it, or -1. `order` is their stable argsort.
struct LastPlaces {
  SKERRY_CONST int32_t kInputs = 2;
  int64_t count = 0;

  template <class Rule>
  auto shape(Rule rule) const {
    rule.indices(1, "indices", rule.indices(0, "the order", {kAnySize}));
    return rule.sizes({count});
  }

  SKERRY_FN Run from(Coord where, Source order, Source indices) const {
    int64_t low = 0, high = order.shape.axis[3];
    bool found = false;
    while (low < high) {
      const int64_t middle = (low + high) / 2, place = order.integer({{0, 0, 0, middle}});
      if (place < 0 || place >= indices.shape.axis[3]) break;
      const int64_t index = indices.integer({{0, 0, 0, place}});
      if (index > where.axis[3]) {
        high = middle;
      } else {
        low = middle + 1;
        found = index == where.axis[3];
      }
    }
    return found ? order.run({{0, 0, 0, low - 1}}, 1) : run_of(-1, 1);
  }
};

// Row r is row places[r] of `rows`, or the table's own where there is no such row.
struct ReplaceRows {
  SKERRY_CONST int32_t kInputs = 3;

  template <class Rule>
  auto shape(Rule rule) const {
    const auto table = rule.elements(0, "the table", {kAnySize, kAnySize});
    rule.elements(1, "rows", {kAnySize, table[1]});
    rule.indices(2, "places", {table[0]});
    return table;
  }

  SKERRY_FN Run from(Coord where, Source table, Source rows, Source places) const {
    const int64_t place = places.integer({{0, 0, 0, where.axis[2]}});
    return place >= 0 && place < rows.shape.axis[2] ? rows.run({{0, 0, place, where.axis[3]}}) : table.run(where);
  }
};

}  // namespace skerry::portable
