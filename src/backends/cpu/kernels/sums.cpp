// What becomes of products once they are made.
#include "backends/cpu/kernels/kernels.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "backends/cpu/kernels/sums.cpp"
#include <hwy/foreach_target.h>

#include "backends/cpu/kernels/simd-inl.h"

HWY_BEFORE_NAMESPACE();
namespace skerry::cpu::HWY_NAMESPACE {
namespace {

void store_sums(const float* sums, int tokens, int rows, const float* residual, float* out, int64_t stride) {
  constexpr int kRows = 2 * kLanes, kAhead = 8;
  for (int token = 0; token < tokens; ++token) {
    for (int row = 0; row < rows; row += kLanes) {
      const Floats sum = hn::Load(df, sums + (row / kRows * tokens + token) * kRows + row % kRows);
      const int64_t at = token * stride + row;
      // Tokens lie too far apart for the processor to see the pattern.
      if (token + kAhead < tokens) {
        __builtin_prefetch(out + at + kAhead * stride, 1);
        if (residual) __builtin_prefetch(residual + at + kAhead * stride);
      }
      if (row + kLanes <= rows) {
        hn::StoreU(residual ? sum + hn::LoadU(df, residual + at) : sum, df, out + at);
      } else {
        hn::StoreN(residual ? sum + hn::LoadN(df, residual + at, rows - row) : sum, df, out + at, rows - row);
      }
    }
  }
}

void mix(const float* rows, int64_t stride, std::span<const float> shares, const float* residual, int64_t count,
         float* out) {
  for (int64_t i = 0; i < count; i += kLanes) {
    Floats sum = hn::Zero(df);
    for (int64_t slot = 0; slot < std::ssize(shares); ++slot) {
      sum = hn::MulAdd(hn::Set(df, shares[slot]), hn::LoadU(df, rows + slot * stride + i), sum);
    }
    if (residual) sum = sum + hn::LoadN(df, residual + i, count - i);
    i + kLanes <= count ? hn::StoreU(sum, df, out + i) : hn::StoreN(sum, df, out + i, count - i);
  }
}

}  // namespace

void add_sums(Kernels& kernels) {
  kernels.store_sums = store_sums;
  kernels.mix = mix;
}

}  // namespace skerry::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();
