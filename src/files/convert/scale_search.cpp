// A group's weights become step * code - offset. The search has three stages:
//
// 1. Try a range of steps and offsets. Each gives codes by rounding, and least squares then gives the best real step
//    and offset for those codes. Keep the best of all.
// 2. A format stores these as small multiples of a block's units. Try the multiples nearby, rounding afresh for each.
// 3. Least squares shrinks weights on average, by their relative squared error. Rounding errors cancel in a long sum
//    but this does not, so stretch each block until it has no such bias.
#include "files/convert/scale_search.h"

#include <algorithm>
#include <cmath>

#include "files/convert/simd_targets.h"
#include "portable/half.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "files/convert/scale_search.cpp"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

HWY_BEFORE_NAMESPACE();
namespace skerry::HWY_NAMESPACE {
namespace {

namespace hn = hwy::HWY_NAMESPACE;
using Floats = hn::CappedTag<float, kTileGroups>;
using V = hn::Vec<Floats>;
constexpr Floats d;
constexpr int kStepsTried = 8;
constexpr int kReach = 2;  // multiples tried on each side of the nearest; twice as many where there are no mins

HWY_INLINE V all(float value) { return hn::Set(d, value); }

// 0 for a divisor so small that nothing of it would survive in f16.
HWY_INLINE V inverse(V x) { return hn::IfThenElseZero(hn::Abs(x) > all(1e-15f), all(1) / x); }

// Some groups of a transposed tile: weight i of each is at [i * kTileGroups].
struct Groups {
  const Ladder& ladder;
  const float *values, *importance;

  HWY_INLINE V value(int i) const { return hn::Load(d, values + i * kTileGroups); }
  HWY_INLINE V weight(int i) const { return hn::Load(d, importance + i * kTileGroups); }
};

// From [group][weight] to [weight][group]. Each pass moves two bits of the index from its top to its bottom.
void transpose(const float* in, int count, float* out) {
  static_assert(kTileGroups == 4 * 4);
  const auto pass = [quarter = count / 4](const float* from, float* to) HWY_ATTR {
    for (int i = 0; i < quarter; i += static_cast<int>(hn::Lanes(d))) {
      hn::StoreInterleaved4(hn::LoadU(d, from + i), hn::LoadU(d, from + quarter + i),
                            hn::LoadU(d, from + 2 * quarter + i), hn::LoadU(d, from + 3 * quarter + i), d, to + 4 * i);
    }
  };
  HWY_ALIGN float between[kMaxTileWeights];
  pass(in, between);
  pass(between, out);
}

HWY_INLINE V nearest_code(const Ladder& ladder, V exact) {
  return hn::Clamp(hn::Round(exact), all(-ladder.zero), all(ladder.codes - 1 - ladder.zero));
}

// Weighted sums of the codes q and of what rounding left over, r, in steps. Sums of the values themselves would lose
// the error to cancellation. Those that a caller leaves unused cost nothing.
struct Sums {
  V per_step, shift, w, q, r, qq, qr, rr;

  HWY_INLINE Sums(V step, V offset)
      : per_step(inverse(step)), shift(offset * per_step), w(all(0)), q(w), r(w), qq(w), qr(w), rr(w) {}

  HWY_INLINE void add(const Groups& groups, int i) {
    const V exact = hn::MulAdd(groups.value(i), per_step, shift), weight = groups.weight(i);
    const V code = nearest_code(groups.ladder, exact), rest = exact - code, wq = weight * code, wr = weight * rest;
    w = w + weight, q = q + wq, r = r + wr;
    qq = hn::MulAdd(wq, code, qq), qr = hn::MulAdd(wq, rest, qr), rr = hn::MulAdd(wr, rest, rr);
  }
};

HWY_INLINE Sums round_groups(const Groups& groups, V step, V offset) {
  Sums sums(step, offset);
  for (int i = 0; i < groups.ladder.group; ++i) sums.add(groups, i);
  return sums;
}

// The best pair so far, in each lane.
struct Best {
  V step, offset, error;

  // Written out, since an implicit constructor is not compiled for the SIMD target.
  HWY_INLINE Best() : step(all(0)), offset(all(0)), error(all(INFINITY)) {}

  HWY_INLINE void offer(V new_step, V new_offset, V new_error) {
    const auto better = new_error < error;
    step = hn::IfThenElse(better, new_step, step);
    offset = hn::IfThenElse(better, new_offset, offset);
    error = hn::IfThenElse(better, new_error, error);
  }
};

// The least and the greatest value, with 0 counted among them unless the format can lift all of its codes above it.
struct Range {
  V low, high;

  HWY_INLINE explicit Range(const Groups& groups)
      : low(groups.ladder.has_signed_min() ? groups.value(0) : all(0)), high(low) {
    for (int i = 0; i < groups.ladder.group; ++i) {
      low = hn::Min(low, groups.value(i));
      high = hn::Max(high, groups.value(i));
    }
  }
};

HWY_INLINE void offer_refitted_step(const Sums& sums, V step, V offset, Best& best) {
  const V growth = sums.qr * inverse(sums.qq);
  const V error = sums.rr - growth * sums.qr;
  best.offer(step + step * growth, offset, step * step * error);
}

// The value of largest magnitude goes near the lowest code, since the codes reach one further on that side.
HWY_INLINE Best search_steps(const Groups& groups) {
  const Range range(groups);
  const V peak = hn::IfThenElse(range.high + range.low > all(0), range.high, range.low);
  // With more codes, moving the peak matters less and finding a step that suits the other values matters more.
  const float zero = groups.ladder.zero, spacing = 0.1f * std::sqrt(zero);
  Best best;
  // Two at a time, since each sum has to wait for its last term.
  for (int i = 0; i < kStepsTried; i += 2) {
    const V step = peak * all(-1 / (zero + (2 - i) * spacing)), next = peak * all(-1 / (zero + (1 - i) * spacing));
    Sums sums(step, all(0)), next_sums(next, all(0));
    for (int j = 0; j < groups.ladder.group; ++j) sums.add(groups, j), next_sums.add(groups, j);
    offer_refitted_step(sums, step, all(0), best);
    offer_refitted_step(next_sums, next, all(0), best);
  }
  return best;
}

// Each end of the range goes a little inside or outside its code.
HWY_INLINE Best search_steps_and_offsets(const Groups& groups) {
  constexpr float kOverhangs[] = {0, -0.3f, 0.3f, 0.6f, -0.6f};
  const Range range(groups);
  const V least_offset = all(groups.ladder.has_signed_min() ? -INFINITY : 0);
  Best best;
  for (const float below : kOverhangs) {
    for (const float above : kOverhangs) {
      const V step = (range.high - range.low) * all(1 / (groups.ladder.codes - 1 + below + above));
      const V offset = hn::Max(hn::Neg(range.low) - step * all(below), least_offset);
      const Sums s = round_groups(groups, step, offset);
      offer_refitted_step(s, step, offset, best);

      // Fit r = growth * q + lift. That needs two different codes, and an offset that the format can hold.
      const V determinant = s.w * s.qq - s.q * s.q;
      const V growth = (s.w * s.qr - s.q * s.r) / determinant, lift = (s.qq * s.r - s.q * s.qr) / determinant;
      const V new_offset = offset - step * lift, error = step * step * (s.rr - growth * s.qr - lift * s.r);
      const auto valid = hn::And(determinant > all(1e-4f) * s.w * s.qq, new_offset >= least_offset);
      best.offer(step + step * growth, new_offset, hn::IfThenElse(valid, error, all(INFINITY)));
    }
  }
  return best;
}

// For each group, its block's unit: the f16 of which `wanted` are multiples no larger than the format allows.
void choose_units(const Ladder& ladder, const float* wanted, float* units) {
  for (int first = 0; first < kTileGroups; first += ladder.groups_per_block) {
    float largest = 0;
    for (int i = 0; i < ladder.groups_per_block; ++i) largest = std::max(largest, std::abs(wanted[first + i]));
    uint16_t unit = portable::to_f16(largest / ladder.largest_scale);
    // A subnormal unit is so coarse that rounding it down would cut the largest group short.
    if (portable::from_f16(unit) * ladder.largest_scale < 0.998f * largest) ++unit;
    std::fill_n(units + first, ladder.groups_per_block, portable::from_f16(unit));
  }
}

// Turns the real steps and offsets in fit.scale and fit.min into whole multiples of the units.
HWY_INLINE void search_multiples(const Groups& groups, int lane, TileFit& fit) {
  const Ladder& ladder = groups.ladder;
  const V unit = hn::Load(d, fit.unit + lane), min_unit = hn::Load(d, fit.min_unit + lane);
  const V near_scale = hn::Round(hn::Load(d, fit.scale + lane) * inverse(unit));
  const V near_min = hn::Round(hn::Load(d, fit.min + lane) * inverse(min_unit));
  const V largest = all(ladder.largest_scale), least = ladder.has_min ? all(0) : hn::Neg(largest);
  const int scale_reach = ladder.has_min ? kReach : 2 * kReach, min_reach = ladder.has_min ? kReach : 0;
  Best best;
  for (int i = -scale_reach; i <= scale_reach; ++i) {
    const V scale = hn::Clamp(near_scale + all(i), least, largest);
    // A step of 0 has no errors to measure in steps. One far below the unit stands in for it.
    const V step = unit * hn::IfThenElse(scale == all(0), all(1e-4f), scale);
    for (int j = -min_reach; j <= min_reach; ++j) {
      const V min = hn::Clamp(near_min + all(j), all(0), largest);
      best.offer(scale, min, step * step * round_groups(groups, step, min_unit * min).rr);
    }
  }
  hn::Store(best.step, d, fit.scale + lane);
  hn::Store(best.offset, d, fit.min + lane);
}

HWY_INLINE V nearest_f16(V x) { return hn::PromoteTo(d, hn::DemoteTo(hn::Rebind<hwy::float16_t, Floats>(), x)); }

// Rounds the block that starts at group `first`, and gives the stretch that stage 3 asks for.
HWY_INLINE float round_block(const Ladder& ladder, int first, const float* values, const float* importance,
                             TileFit& fit) {
  const hn::Rebind<uint8_t, Floats> bytes;
  V wanted = all(0), kept = all(0);
  for (int group = first; group < first + ladder.groups_per_block; ++group) {
    const V step = all(fit.unit[group] * fit.scale[group]), offset = all(fit.min_unit[group] * fit.min[group]);
    const V per_step = inverse(step);
    for (int i = group * ladder.group; i < (group + 1) * ladder.group; i += static_cast<int>(hn::Lanes(d))) {
      const V value = hn::LoadU(d, values + i), weighted = value * hn::LoadU(d, importance + i);
      const V code = nearest_code(ladder, (value + offset) * per_step);
      hn::StoreU(hn::DemoteTo(bytes, hn::NearestInt(code + all(ladder.zero))), bytes, fit.codes + i);
      wanted = hn::MulAdd(weighted, value, wanted);
      kept = hn::MulAdd(weighted, hn::MulSub(step, code, offset), kept);
    }
  }
  return hn::ReduceSum(d, wanted) / hn::ReduceSum(d, kept);
}

// The stretch is far from 1 where a block is zeros, or too small for f16.
HWY_INLINE void store_stretched(V unit, V stretch, uint16_t* out) {
  const V stretched = hn::IfThenElse(hn::Abs(stretch - all(1)) < all(0.05f), unit * stretch, unit);
  const hn::Rebind<uint16_t, Floats> bits;
  hn::StoreU(hn::BitCast(bits, hn::DemoteTo(hn::Rebind<hwy::float16_t, Floats>(), stretched)), bits, out);
}

void fit_tile(const Ladder& ladder, const float* values, const float* importance, TileFit& fit) {
  HWY_ALIGN float tile[kMaxTileWeights], tile_importance[kMaxTileWeights];
  transpose(values, ladder.group * kTileGroups, tile);
  transpose(importance, ladder.group * kTileGroups, tile_importance);
  const int lanes = static_cast<int>(hn::Lanes(d));
  for (int lane = 0; lane < kTileGroups; lane += lanes) {
    const Groups groups{ladder, tile + lane, tile_importance + lane};
    const Best best = ladder.has_min ? search_steps_and_offsets(groups) : search_steps(groups);
    hn::Store(best.step, d, fit.scale + lane);
    hn::Store(best.offset, d, fit.min + lane);
  }
  if (ladder.largest_scale == 1) {
    for (int lane = 0; lane < kTileGroups; lane += lanes) {
      hn::Store(nearest_f16(hn::Load(d, fit.scale + lane)), d, fit.unit + lane);
      hn::Store(nearest_f16(hn::Load(d, fit.min + lane)), d, fit.min_unit + lane);
      hn::Store(all(1), d, fit.scale + lane);
      hn::Store(all(1), d, fit.min + lane);
    }
  } else {
    choose_units(ladder, fit.scale, fit.unit);
    choose_units(ladder, fit.min, fit.min_unit);
    for (int lane = 0; lane < kTileGroups; lane += lanes) {
      search_multiples({ladder, tile + lane, tile_importance + lane}, lane, fit);
    }
  }
  HWY_ALIGN float stretches[kTileGroups] = {};
  for (int first = 0; first < kTileGroups; first += ladder.groups_per_block) {
    stretches[first] = round_block(ladder, first, values, importance, fit);
  }
  for (int lane = 0; lane < kTileGroups; lane += lanes) {
    store_stretched(hn::Load(d, fit.unit + lane), hn::Load(d, stretches + lane), fit.stored_unit + lane);
    store_stretched(hn::Load(d, fit.min_unit + lane), hn::Load(d, stretches + lane), fit.stored_min_unit + lane);
  }
}

}  // namespace
}  // namespace skerry::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace skerry {

HWY_EXPORT(fit_tile);

void fit_tile(const Ladder& ladder, const float* values, const float* importance, TileFit& fit) {
  HWY_DYNAMIC_DISPATCH(fit_tile)(ladder, values, importance, fit);
}

}  // namespace skerry
#endif
