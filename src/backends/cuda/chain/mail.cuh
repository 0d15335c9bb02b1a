// How one step of a chain hands its output to the next with no barrier.
//
// Under load, a barrier between blocks costs three trips through memory before the data can be asked for. So the
// output also goes to a mailbox, with a tag in each value's lowest bit, and readers ask again until they see the tag.
// Every use of a mailbox writes all of it, and flips the tag.
#pragma once

#include "backends/cuda/kernels/vectors.cuh"

namespace skerry::cuda {

struct Mailbox {
  float* values;       // null where there is none
  uint16_t first_tag;  // of this use, in the chain's first run
  uint16_t flips;      // 1 if a run uses the mailbox an odd number of times

  SKERRY_DEVICE uint32_t tag(uint32_t runs) const { return (first_tag + flips * runs) & 1; }
};

class Sender {
 public:
  SKERRY_DEVICE Sender(const Mailbox& mailbox, uint32_t runs) : values_(mailbox.values), tag_(mailbox.tag(runs)) {}

  // A float or a float4.
  template <class Value>
  SKERRY_DEVICE void send(int index, Value value) const {
    const auto tagged = [&](float x) { return __uint_as_float((__float_as_uint(x) & ~1u) | tag_); };
    if (values_ != nullptr) store_relaxed(reinterpret_cast<Value*>(values_ + index), apply(tagged, value));
  }

 private:
  float* values_;
  uint32_t tag_;
};

// With no mailbox, values are plain and always there.
class Receiver {
 public:
  SKERRY_DEVICE Receiver(const Mailbox& mailbox, uint32_t runs)
      : bit_(mailbox.values != nullptr ? 1 : 0), tag_(mailbox.tag(runs)) {}

  // Takes the tag off a value, and notes if it was the wrong one.
  SKERRY_DEVICE float open(float value) {
    stale_ |= __float_as_uint(value) ^ tag_;
    return __uint_as_float(__float_as_uint(value) & ~bit_);
  }

  SKERRY_DEVICE float4 open(float4 v) { return {open(v.x), open(v.y), open(v.z), open(v.w)}; }

  // The same in two parts, for a reader that asks again for single vectors.
  SKERRY_DEVICE uint32_t is_stale(float4 v) const {
    const auto off = [&](float value) { return __float_as_uint(value) ^ tag_; };
    return (off(v.x) | off(v.y) | off(v.z) | off(v.w)) & bit_;
  }
  SKERRY_DEVICE float4 untagged(float4 v) const {
    return apply([&](float value) { return __uint_as_float(__float_as_uint(value) & ~bit_); }, v);
  }

  // Whether the thread must read again what it has opened since the last call.
  SKERRY_DEVICE bool is_stale() {
    const bool stale = (stale_ & bit_) != 0;
    stale_ = 0;
    return stale;
  }

  // The same for a whole warp, which so stays together.
  SKERRY_DEVICE bool must_retry() { return __any_sync(kAllLanes, is_stale()); }

 private:
  uint32_t bit_, tag_, stale_ = 0;
};

}  // namespace skerry::cuda
