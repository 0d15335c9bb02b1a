// One token times quantised weights, in whole numbers, which takes half the instructions that f16 does.
//
// The tensor cores have room for eight tokens. Here a token fills that room itself: lane t's run meets only columns 2t
// and 2t + 1, which hold the low and the high bytes of its activations. So each lane gets back the dots of its own
// runs, and scales those in place of the weights.
#pragma once

#include "backends/cuda/kernels/mma.cuh"
#include "backends/cuda/kernels/reduce.cuh"
#include "backends/cuda/kernels/runs.cuh"

namespace skerry::cuda {

// Activations in shared memory, as 16-bit integers with a step for each run. A span's bytes lie as
// [half of a run][run][low or high][quad].
struct IntegerActivations {
  struct __align__(8) Term {  // of 16 columns
    float step, sum;
  };
  static constexpr int kSpanBytes = 2 * kSpanColumns, kSpanTerms = kSpanColumns / 16;

  unsigned char* bytes;
  Term* terms;

  // A warp calls this with two adjacent spans, of which each lane has four columns.
  SKERRY_DEVICE void put_if(bool wanted, uint32_t first_span, const float4 (&values)[2]) const {
    const uint32_t lane = thread_index_here() % kWarpSize;
    // Unlike a float's, the largest bits keep a NaN.
    const auto largest_bits = [](float4 v) {
      const auto bits = [](float x) { return __float_as_uint(x) & 0x7fffffff; };
      return max(max(bits(v.x), bits(v.y)), max(bits(v.z), bits(v.w)));
    };
    const auto larger = [](uint32_t a, uint32_t b) { return __vmaxu2(a, b); };
    const uint32_t own_tops = __byte_perm(largest_bits(values[0]), largest_bits(values[1]), 0x7632);
    const uint32_t tops = warp_reduce<8>(larger(own_tops, kLeastTops), larger), odd = lane % 2;
#pragma unroll
    for (int i = 0; i < 2; ++i) {
      const float step = __uint_as_float(i == 0 ? tops << 16 : tops & 0xffff0000) * (1 / kSteps);
      const float per_step = fast_reciprocal(step);
      const auto round = [&](float x) { return __float_as_uint(fmaf(x, per_step, __uint_as_float(kRounder))); };
      const uint32_t x = round(values[i].x), y = round(values[i].y), z = round(values[i].z), w = round(values[i].w);
      const int sum = warp_reduce<4>(x + y + z + w - 4 * kRounder, Sum{});

      // A quad is of two lanes' columns. The even one gathers their low bytes, and the odd one their high bytes.
      const uint64_t four = (uint64_t{__byte_perm(z, w, 0x5410)} << 32 | __byte_perm(x, y, 0x5410)) ^ kLowSigns;
      const uint32_t given = __shfl_xor_sync(kAllLanes, permute_bytes(four, 0x7531 ^ odd * 0x1111), 1);
      const uint64_t eight = uint64_t{given} << 32 | permute_bytes(four, 0x6420 ^ odd * 0x1111);
      const uint2 quads{permute_bytes(eight, 0x5140 ^ odd * 0x4444), permute_bytes(eight, 0x7362 ^ odd * 0x4444)};
      const uint32_t span = first_span + i, in_span = offset_of(lane / 4 % 2, lane / 8, odd) + lane / 2 % 2 * 8;
      if (wanted) *reinterpret_cast<uint2*>(bytes + span * kSpanBytes + in_span) = quads;
      if (wanted) terms[span * kSpanTerms + lane / 4] = {step, static_cast<float>(sum) * step};
    }
  }

  static SKERRY_DEVICE uint32_t offset_of(uint32_t half, uint32_t run, uint32_t high) {
    return ((half * 4 + run) * 2 + high) * 16;
  }

 private:
  // A run's largest is known to 8 bits, and both of an integer's bytes are signed. This leaves room for that.
  static constexpr float kSteps = 32256;
  static constexpr uint32_t kLeastTops = 0x08000800;  // keep a step's reciprocal finite
  // Adding this float leaves the integer plus 128 in the low half. Its low byte is signed once the top bit is flipped.
  static constexpr uint32_t kRounder = 0x4b400080;
  static constexpr uint64_t kLowSigns = 0x0080008000800080;
};

// Rows 2g and 2g + 1 of a tile.
class IntegerProduct {
 public:
  SKERRY_DEVICE IntegerProduct(const IntegerActivations& x, uint32_t lane)
      : bytes_(shared_address(x.bytes) + x.offset_of(0, lane % 4, lane / 4 % 2)),
        terms_(reinterpret_cast<const float4*>(x.terms) + lane % 4),
        on_diagonal_(lane / 8 == lane % 4) {}

  template <class Form>
  SKERRY_DEVICE void add(const Runs<Form>& runs, uint32_t span) {
    constexpr int kGroups = Runs<Form>::kGroups;
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      const uint32_t at = span * IntegerActivations::kSpanBytes + IntegerActivations::offset_of(half, 0, 0);
      load_shared_if(on_diagonal_, bytes_ + at, x_[half]);
    }
    int4 dots[kGroups] = {};
#pragma unroll
    for (int quad = 0; quad < kRunQuads; quad += 2) {
      const uint4 levels{runs.quad(0, quad), runs.quad(1, quad), runs.quad(0, quad + 1), runs.quad(1, quad + 1)};
      const uint4& x = x_[quad / 4];
      mma(dots[4 * quad / Form::kGroup], levels, quad % 4 == 0 ? x.x : x.z, quad % 4 == 0 ? x.y : x.w);
    }
    const float4 terms = terms_[span * 4];
#pragma unroll
    for (int group = 0; group < kGroups; ++group) {
      const float step = terms.x, sum = kGroups == 1 ? terms.y + terms.w : group == 0 ? terms.y : terms.w;
      const auto add_row = [&](float& total, const portable::Scales& s, int low, int high) {
        const float dot =
            fmaf(static_cast<float>(high * 256 + low), step, Form::kZero == 0 ? -0.0f : -Form::kZero * sum);
        total += s.unit * static_cast<float>(s.scale) * dot;
        if constexpr (Form::kHasMin) total -= s.min_unit * static_cast<float>(s.min) * sum;
      };
      add_row(sums_.x, runs.scales[0][group], dots[group].x, dots[group].y);
      add_row(sums_.y, runs.scales[1][group], dots[group].z, dots[group].w);
    }
  }

  SKERRY_DEVICE float2 total() const { return {warp_reduce<4>(sums_.x, Sum{}), warp_reduce<4>(sums_.y, Sum{})}; }

 private:
  const uint32_t bytes_;
  const float4* terms_;
  const bool on_diagonal_;
  uint4 x_[2] = {};  // stays 0 in the other lanes
  float2 sums_{};
};

}  // namespace skerry::cuda
