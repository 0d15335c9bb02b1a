// Attention as it is written, for one row of a block of runs.
#pragma once

#include "backends/cuda/attention/problem.cuh"

namespace skerry::cuda {

// The tensor cores hide a value by giving it no weight, which an infinity or NaN survives. So a row whose result is not
// finite is made again here, by a warp that reads only what the row sees. It gives one part of the columns.
template <int kSize, bool kPlain>
SKERRY_DEVICE void attend_one_row(const Attention& a, const uint16_t* queries, int token, int head, int first_column,
                                  int lane) {
  const int row = token * a.heads + head, own = a.positions[token];
  const uint16_t* query = queries + static_cast<size_t>(row) * kSize;
  float sums[part_columns(kSize) / kWarpSize] = {};
  float top = a.sinks != nullptr ? fmaxf(a.sinks[head] * kLog2E, kNoScore) : kNoScore, total = a.sinks != nullptr;
#pragma unroll 1
  for (int position = a.first_visible(own); position <= a.last_visible(token, own) && !isnan(total); ++position) {
    if (!kPlain && a.hides(token, position)) continue;
    const int page = a.page_of(a.sequences[token], position);
    const auto cached = [&](int which, int column) {
      return decode_element(a.type<kPlain>(which), a.group_of(which, page, head / a.group, position), position, column);
    };
    float product = 0;
#pragma unroll 2
    for (int i = lane; i < kSize; i += kWarpSize) product += element_value(a.type<kPlain>(0), query[i]) * cached(0, i);
    const float score = a.bent_score(warp_reduce(product, Sum{}), a.slope_of(head), own - position);
    const float higher = fmaxf(top, score), shrink = fast_exp2(top - higher), weight = fast_exp2(score - higher);
    top = higher;
    total = total * shrink + weight;
#pragma unroll
    for (int n = 0; n < part_columns(kSize) / kWarpSize; ++n) {
      sums[n] = sums[n] * shrink + weight * cached(1, first_column + n * kWarpSize + lane);
    }
  }
#pragma unroll
  for (int n = 0; n < part_columns(kSize) / kWarpSize; ++n) {
    float value[] = {total == 0 ? 0.0f : sums[n] / total};
    if (a.mixing<kPlain>(Attention::kValues) > 1) unmix_values(value, lane);
    const int column = first_column + n * kWarpSize + lane;
    if (column < a.size) a.out[static_cast<size_t>(row) * a.size + column] = value[0];
  }
}

}  // namespace skerry::cuda
