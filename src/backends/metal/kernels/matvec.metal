// Products of a few tokens, whose speed memory limits: a whole MatmulStep part or ExpertsStep in one dispatch. A
// SIMD-group takes kMatvecRows rows in SKERRY_FORMAT and SKERRY_TOKENS tokens (1 with experts). Its lanes take
// neighbouring slices, and keep their activations in registers for all the rows. Nothing is rounded below f32.
#include "backends/metal/kernels/products.h"
#include "backends/metal/kernels/weights.h"

namespace skerry::msl {

SKERRY_CONST int kTokens = SKERRY_TOKENS;

struct Dots {
  float4 of_token[kTokens];  // a component for each row
};

SKERRY_FN Slice<kSlice> read_floats(const device float* row, uint number, int columns) {
  // Rows of quantised weights are whole slices.
  const int limit = SKERRY_FORMAT::Form::kQuantised ? int(number + 1) * kSlice : columns;
  return read_slice<portable::F32, kSlice>(reinterpret_cast<const device uchar*>(row), number, limit);
}

SKERRY_FN Dots dot_rows(MatmulArguments a, Matrices matrices, const device float* x, const device float* norm,
                        int expert, int first_row, int item, int lane) {
  const device uchar* rows[kMatvecRows];
  SKERRY_UNROLLED for (int r = 0; r < kMatvecRows; ++r) rows[r] = matrices.row(a, expert, first_row, r, kMatvecRows);
  Dots dots = {};
  float squares[kTokens] = {};
  for (uint number = uint(lane); number < uint(divide_up(a.columns, kSlice)); number += kLanes) {
    Slice<kSlice> inputs[kTokens];
    float sums[kTokens] = {};
    SKERRY_UNROLLED for (int t = 0; t < kTokens; ++t) {
      inputs[t] = read_floats(activations_of(a, x, min(item + t, a.items - 1)), number, a.columns);
      if (a.has_norm != 0) {
        const Slice<kSlice> factors = read_floats(norm, number, a.columns);
        SKERRY_UNROLLED for (int i = 0; i < kSlice; ++i) {
          squares[t] = fma(inputs[t].levels[i], inputs[t].levels[i], squares[t]);
          inputs[t].levels[i] *= factors.levels[i];
        }
      }
      SKERRY_UNROLLED for (int i = 0; i < kSlice; ++i) sums[t] += inputs[t].levels[i];
    }
    SKERRY_UNROLLED for (int r = 0; r < kMatvecRows; ++r) {
      const Slice<kSlice> weights = read_slice<SKERRY_FORMAT, kSlice>(rows[r], number, a.columns);
      SKERRY_UNROLLED for (int t = 0; t < kTokens; ++t) {
        float sum = 0;
        SKERRY_UNROLLED for (int i = 0; i < kSlice; ++i) sum = fma(weights.levels[i], inputs[t].levels[i], sum);
        dots.of_token[t][r] +=
            weights.has_offset ? fma(weights.scale, sum, weights.offset * sums[t]) : weights.scale * sum;
      }
    }
  }
  SKERRY_UNROLLED for (int t = 0; t < kTokens; ++t) dots.of_token[t] =
      simd_sum(dots.of_token[t]) * norm_factor(a, squares[t]);
  return dots;
}

}  // namespace skerry::msl

kernel void matvec(const constant MatmulArguments& arguments [[buffer(0)]], const device uchar* weights [[buffer(1)]],
                   const device uchar* second_weights [[buffer(2)]], const device float* bias [[buffer(3)]],
                   const device float* second_bias [[buffer(4)]], const device float* x [[buffer(5)]],
                   const device float* norm [[buffer(6)]], const device int* choices [[buffer(7)]],
                   const device float* shares [[buffer(8)]], const device float* residual [[buffer(9)]],
                   device float* out [[buffer(10)]], uint3 group [[threadgroup_position_in_grid]],
                   uint simdgroup [[simdgroup_index_in_threadgroup]], uint lane [[thread_index_in_simdgroup]]) {
  const MatmulArguments a = own(arguments);
  const Matrices matrices = {weights, second_weights, bias, second_bias};
  const int results = a.gate == Gate::none ? kMatvecRows : kMatvecRows / 2;
  const int first_row = int(group.x * kSimdgroups + simdgroup) * results, row = first_row + int(lane);
  if (first_row >= a.rows) return;
  const bool writes = int(lane) < results && row < a.rows;

  // With shares, a row of the output is the sum of all of a token's items.
  const int terms = a.has_shares != 0 ? a.used : 1, first_out = int(group.y) * kTokens;
  float totals[kTokens] = {};
  for (int item = first_out * terms; item < (first_out + 1) * terms; ++item) {
    const int expert = a.experts != 0 ? choices[item] : 0;
    if (a.experts != 0 && !is_expert(a, expert)) continue;
    const Dots dots = dot_rows(a, matrices, x, norm, expert, first_row, item, int(lane));
    if (!writes) continue;
    SKERRY_UNROLLED for (int t = 0; t < kTokens; ++t) {
      const float4 four = dots.of_token[t];
      const float result = matrices.finish(a, expert, row, four[lane], four[lane | 2]);
      totals[t] += a.has_shares != 0 ? shares[item] * result : result;
    }
  }
  SKERRY_UNROLLED for (int t = 0; t < kTokens; ++t) {
    const long place = long(first_out + t) * a.rows + row;
    if (writes && first_out + t < a.items) out[place] = a.has_residual != 0 ? totals[t] + residual[place] : totals[t];
  }
}
