#pragma once

#include "portable/window.h"

namespace skerry::portable {

// x [batch, channels, height, width], weights [channels, 1, kernel height, kernel width]
struct DepthwiseConv {
  SKERRY_CONST int32_t kInputs = 2;
  Window down, across;

  template <class Rule>
  auto shape(Rule rule) const {
    const auto x = rule.values(0, "x", {kAnySize, kAnySize, kAnySize, kAnySize});
    rule.values(1, "weights", {x[1], 1, down.size, across.size});
    return rule.sizes({x[0], x[1], down.positions(rule, x[2]), across.positions(rule, x[3])});
  }

  SKERRY_FN Alike alike(int32_t axis, Coord where, Source x, Source weights) const {
    if (axis == 3) return {across.alike_from(where.axis[3], x.shape.axis[3]), {across.stride * x.strides.axis[3], 0}};
    return {axis < 2 ? kRestOfRow : 1, {x.strides.axis[axis], axis == 1 ? weights.strides.axis[0] : 0}};
  }

  template <class V, class In>
  SKERRY_FN V at(Coord where, In x, In weights) const {
    V sum(0.0f);
    for (int64_t i = 0; i < down.size; ++i) {
      const int64_t row = down.under(where.axis[2], i);
      if (row < 0 || row >= x.shape.axis[2]) continue;
      for (int64_t j = 0; j < across.size; ++j) {
        const int64_t column = across.under(where.axis[3], j);
        if (column < 0 || column >= x.shape.axis[3]) continue;
        sum = sum + x({{where.axis[0], where.axis[1], row, column}}) * weights({{where.axis[1], 0, i, j}});
      }
    }
    return sum;
  }
};

// The transpose of Patches: each element is the sum of the taps that fall on it.
struct OverlapAdd {
  SKERRY_CONST int32_t kInputs = 1;
  Window down, across;

  template <class Rule>
  static int64_t length(Rule rule, Window window, int64_t positions) {
    window.check(rule);
    const int64_t covered = (positions - 1) * window.stride + window.span() - 2 * window.padding;
    rule.require(positions > 0 && covered > 0, "a padding of {} leaves nothing of {} positions", window.padding,
                 positions);
    return covered;
  }

  template <class Rule>
  auto shape(Rule rule) const {
    const auto x = rule.values(0, "x", {kAnySize, kAnySize, kAnySize, kAnySize});
    const int64_t height = length(rule, down, x[2]), width = length(rule, across, x[3]), taps = down.size * across.size;
    rule.require(x[1] % taps == 0, "the channels must be a multiple of the {} taps, got {}", taps, x[1]);
    return rule.sizes({x[0], x[1] / taps, height, width});
  }

  SKERRY_FN Alike alike(int32_t axis, Coord, Source patches) const {
    return {axis < 2 ? kRestOfRow : 1, {patches.strides.axis[axis] * (axis == 1 ? down.size * across.size : 1)}};
  }

  template <class V, class In>
  SKERRY_FN V at(Coord where, In patches) const {
    const int64_t y = where.axis[2] + down.padding, x = where.axis[3] + across.padding;
    V sum(0.0f);
    for (int64_t row = y / down.stride; row >= 0 && y - row * down.stride < down.span(); --row) {
      const int64_t i = y - row * down.stride;
      if (row >= patches.shape.axis[2] || i % down.dilation != 0) continue;
      const int64_t line = (where.axis[1] * down.size + i / down.dilation) * across.size;
      for (int64_t column = x / across.stride; column >= 0 && x - column * across.stride < across.span(); --column) {
        const int64_t j = x - column * across.stride;
        if (column >= patches.shape.axis[3] || j % across.dilation != 0) continue;
        sum = sum + patches({{where.axis[0], line + j / across.dilation, row, column}});
      }
    }
    return sum;
  }
};

// x [sequences, taps - 1 + tokens, channels], weights [channels, taps] -> [sequences, tokens, channels]
struct SsmConv {
  SKERRY_CONST int32_t kInputs = 2;

  template <class Rule>
  auto shape(Rule rule) const {
    const auto x = rule.values(0, "x", {kAnySize, kAnySize, kAnySize});
    const int64_t taps = rule.values(1, "weights", {x[2], kAnySize})[1];
    rule.within("the number of taps", taps, 1, x[1] + 1);
    return rule.sizes({x[0], x[1] - taps + 1, x[2]});
  }

  SKERRY_FN Alike alike(int32_t axis, Coord, Source x, Source weights) const {
    return {kRestOfRow, {x.strides.axis[axis], axis == 3 ? weights.strides.axis[2] : 0}};
  }

  template <class V, class In>
  SKERRY_FN V at(Coord where, In x, In weights) const {
    V sum(0.0f);
    for (int64_t tap = 0; tap < weights.shape.axis[3]; ++tap) {
      sum = sum + x({{0, where.axis[1], where.axis[2] + tap, where.axis[3]}}) * weights({{0, 0, where.axis[3], tap}});
    }
    return sum;
  }
};

}  // namespace skerry::portable
