#pragma once

#include "portable/window.h"

namespace skerry::portable {

// An average counts the padding as zeros, and a maximum leaves it out.
enum class Pooling : int32_t { max, average };

struct Pool {
  SKERRY_CONST int32_t kInputs = 1;
  Window down, across;
  Pooling kind = Pooling::max;

  template <class Rule>
  auto shape(Rule rule) const {
    const auto x = rule.values(0, "x", {kAnySize, kAnySize, kAnySize, kAnySize});
    return rule.sizes({x[0], x[1], down.positions(rule, x[2]), across.positions(rule, x[3])});
  }

  SKERRY_FN Alike alike(int32_t axis, Coord where, Source x) const {
    if (axis == 3) return {across.alike_from(where.axis[3], x.shape.axis[3]), {across.stride * x.strides.axis[3]}};
    return {axis < 2 ? kRestOfRow : 1, {x.strides.axis[axis]}};
  }

  template <class V, class In>
  SKERRY_FN V at(Coord where, In x) const {
    V pooled(kind == Pooling::max ? -INFINITY : 0.0f);
    for (int64_t i = 0; i < down.size; ++i) {
      const int64_t row = down.under(where.axis[2], i);
      if (row < 0 || row >= x.shape.axis[2]) continue;
      for (int64_t j = 0; j < across.size; ++j) {
        const int64_t column = across.under(where.axis[3], j);
        if (column < 0 || column >= x.shape.axis[3]) continue;
        const V value = x({{where.axis[0], where.axis[1], row, column}});
        pooled = kind == Pooling::max ? larger(pooled, value) : pooled + value;
      }
    }
    return kind == Pooling::max ? pooled : pooled / V(float(down.size * across.size));
  }
};

// Bilinear sampling lines up the images' outer edges, or with `corners` the centres of their corner pixels.
enum class Interpolation : int32_t { nearest, bilinear, bilinear_corners };

struct Upscale {
  SKERRY_CONST int32_t kInputs = 1;
  int64_t height = 1, width = 1;
  Interpolation kind = Interpolation::nearest;

  template <class Rule>
  auto shape(Rule rule) const {
    const auto x = rule.values(0, "x", {kAnySize, kAnySize, kAnySize, kAnySize});
    const int64_t sizes[] = {x[2], x[3], height, width};
    for (const int64_t size : sizes) rule.within("a height or width", size, 1, 1 << 30);
    return rule.sizes({x[0], x[1], height, width});
  }

  SKERRY_FN Alike alike(int32_t axis, Coord, Source x) const {
    return {axis < 2 ? kRestOfRow : 1, {x.strides.axis[axis]}};
  }

  // A position in the source is a ratio of integers, so that every device picks the same pixels.
  struct Between {
    int64_t first, rest, whole;
  };

  SKERRY_FN Between locate(int64_t i, int64_t from, int64_t to) const {
    const bool corners = kind == Interpolation::bilinear_corners;
    const int64_t position = corners ? i * (from - 1) : (2 * i + 1) * from - to, whole = corners ? to - 1 : 2 * to;
    if (position <= 0) return {0, 0, 1};
    const int64_t first = position / whole;
    return {first, first == from - 1 ? 0 : position - first * whole, whole};
  }

  template <class V>
  static SKERRY_FN V blend(Between place, V first, V second) {
    const V whole = V(float(place.whole));
    return first * (V(float(place.whole - place.rest)) / whole) + second * (V(float(place.rest)) / whole);
  }

  template <class V, class In>
  static SKERRY_FN V along_row(In x, Coord where, int64_t row, Between column) {
    const V first = x({{where.axis[0], where.axis[1], row, column.first}});
    return column.rest == 0 ? first
                            : blend<V>(column, first, x({{where.axis[0], where.axis[1], row, column.first + 1}}));
  }

  template <class V, class In>
  SKERRY_FN V at(Coord where, In x) const {
    if (kind == Interpolation::nearest) {
      return x({{where.axis[0], where.axis[1], where.axis[2] * x.shape.axis[2] / height,
                 where.axis[3] * x.shape.axis[3] / width}});
    }
    const Between row = locate(where.axis[2], x.shape.axis[2], height);
    const Between column = locate(where.axis[3], x.shape.axis[3], width);
    const V upper = along_row<V>(x, where, row.first, column);
    return row.rest == 0 ? upper : blend(row, upper, along_row<V>(x, where, row.first + 1, column));
  }
};

}  // namespace skerry::portable
