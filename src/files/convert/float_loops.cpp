#include "files/convert/float_loops.h"

#include "files/convert/simd_targets.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "files/convert/float_loops.cpp"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

HWY_BEFORE_NAMESPACE();
namespace skerry::HWY_NAMESPACE {
namespace {

namespace hn = hwy::HWY_NAMESPACE;
using Floats = hn::ScalableTag<float>;
constexpr Floats d;

bool all_below(float limit, std::span<const float> values) {
  auto below = hn::FirstN(d, hn::Lanes(d));
  for (size_t i = 0; i < values.size(); i += hn::Lanes(d)) {
    below = hn::And(below, hn::Abs(hn::LoadN(d, &values[i], values.size() - i)) < hn::Set(d, limit));
  }
  return hn::AllTrue(d, below);
}

template <class Half>
void narrow(std::span<const float> values, std::byte* out) {
  const hn::Rebind<Half, Floats> halves;
  const hn::Repartition<uint8_t, decltype(halves)> bytes;
  for (size_t i = 0; i < values.size(); i += hn::Lanes(d)) {
    const auto narrowed = hn::DemoteTo(halves, hn::LoadN(d, &values[i], values.size() - i));
    hn::StoreN(hn::BitCast(bytes, narrowed), bytes, reinterpret_cast<uint8_t*>(out) + 2 * i, 2 * (values.size() - i));
  }
}

void narrow_to_f16(std::span<const float> values, std::byte* out) { narrow<hwy::float16_t>(values, out); }

void narrow_to_bf16(std::span<const float> values, std::byte* out) { narrow<hwy::bfloat16_t>(values, out); }

}  // namespace
}  // namespace skerry::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace skerry {

HWY_EXPORT(all_below);
HWY_EXPORT(narrow_to_f16);
HWY_EXPORT(narrow_to_bf16);

bool all_below(float limit, std::span<const float> values) { return HWY_DYNAMIC_DISPATCH(all_below)(limit, values); }

void narrow_to_f16(std::span<const float> values, std::byte* out) { HWY_DYNAMIC_DISPATCH(narrow_to_f16)(values, out); }

void narrow_to_bf16(std::span<const float> values, std::byte* out) {
  HWY_DYNAMIC_DISPATCH(narrow_to_bf16)(values, out);
}

}  // namespace skerry
#endif
