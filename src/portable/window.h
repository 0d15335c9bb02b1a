#pragma once

#include "portable/op.h"

namespace skerry::portable {

// How a kernel slides along one axis of [batch, channels, height, width].
struct Window {
  int64_t size = 1, stride = 1, padding = 0, dilation = 1;

  SKERRY_FN int64_t span() const { return dilation * (size - 1) + 1; }

  // The input's index under a tap of the kernel at an output position. It may lie in the padding.
  SKERRY_FN int64_t under(int64_t position, int64_t tap) const { return position * stride - padding + tap * dilation; }

  // For an input whose window slides along its last axis: Alike's count, which ends where the padding begins.
  SKERRY_FN int64_t alike_from(int64_t position, int64_t length) const {
    const int64_t room = length - 1 - under(position, size - 1);
    return under(position, 0) < 0 || room < 0 ? 1 : room / stride + 1;
  }

  template <class Rule>
  void check(Rule rule) const {
    const int64_t limit = 1 << 18;  // so that products with a size cannot overflow
    rule.within("the kernel's size", size, 1, limit);
    rule.within("the stride", stride, 1, limit);
    rule.within("the padding", padding, 0, limit);
    rule.within("the dilation", dilation, 1, limit);
  }

  template <class Rule>
  int64_t positions(Rule rule, int64_t length) const {
    check(rule);
    rule.require(span() <= length + 2 * padding, "a kernel that spans {} does not fit in {} with a padding of {}",
                 span(), length, padding);
    return (length + 2 * padding - span()) / stride + 1;
  }
};

}  // namespace skerry::portable
