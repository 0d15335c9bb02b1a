// Flash attention for prompts, with heads of SKERRY_SIZE and products of SKERRY_QUERY. A threadgroup takes a tile of
// the queries of one cache head, eight to a SIMD-group, and serves each sequence among them in turn. Keys and values
// pass through threadgroup memory, which hides their pages and their format, and leaves out slots that nobody wrote.
// How lanes hold a matrix is unspecified, so the softmax works there too, with four lanes for each query.
#include "backends/metal/kernels/attention.h"

namespace skerry::msl {

using Operand = SKERRY_QUERY;
using Matrix = simdgroup_matrix<Operand, 8, 8>;
SKERRY_CONST int kSize = SKERRY_SIZE, kWidth = kSize < kSlab ? +kSize : +kSlab;

// Adjacent lanes have adjacent pieces of eight columns. One with no `out` only helps to undo the values' mixing.
SKERRY_FN void write_piece(AttentionArguments a, const thread float* sums, int lane, device float* out) {
  float piece[8];
  SKERRY_UNROLLED for (int i = 0; i < 8; ++i) piece[i] = sums[i] * float(a.value_mixing);
  portable::mix_groups(piece, 8, a.value_mixing);
  SKERRY_UNROLLED for (int i = 0; i < 8; ++i) {
    const float value = mix_lanes(piece[i], lane, a.value_mixing / 8);
    if (out != nullptr) out[i] = value;
  }
}

// Matrices hide a value by giving it no weight, which an infinity or NaN survives. So a query whose result is not
// finite is made again here, by a SIMD-group that reads only what the query sees.
struct OneRow {
  SKERRY_FN float product(long slot) const {
    float sum = 0;
    for (int piece = lane; piece < kSize / 8; piece += kLanes) {
      const Slice<8> key = read_cache<SKERRY_KEYS, kSize>(keys, slot, piece);
      for (int i = 0; i < 8; ++i) sum = fma(float(query[8 * piece + i]), key[i], sum);
    }
    return simd_sum(sum);
  }

  SKERRY_FN void add(float score, long slot) {
    const float largest = fmax(softmax.largest, score), kept = weight_of(softmax.largest, largest);
    const float weight = weight_of(score, largest);
    softmax = {largest, softmax.total * kept + weight};
    const Slice<8> value = read_cache<SKERRY_VALUES, kSize>(values, slot, min(column, kSize - 8) / 8);
    for (int i = 0; i < 8; ++i) sums[i] = fma(weight, value[i], sums[i] * kept);
  }

  SKERRY_FN void write(AttentionArguments a, device float* out, float factor) {
    for (int i = 0; i < 8; ++i) sums[i] *= factor;
    write_piece(a, sums, lane, column < kSize ? out + column : nullptr);
  }

  const device Operand* query;
  const device uchar* keys;
  const device uchar* values;
  int lane, column;
  SplitSoftmax softmax;
  float sums[8];
};

struct Worker {
  // Columns from `first` on, of the head in the thread's slot, or zeros if that is below 0. Four threads share a head.
  template <class Format>
  SKERRY_FN void stage(const device uchar* cache, long slot, int first) const {
    threadgroup_barrier(mem_flags::mem_threadgroup);
    for (int column = index % 4 * 8; column < kStaged && first + column < kSize; column += 4 * 8) {
      Slice<8> slice = {{}, 0, 0, Format::Form::kQuantised, false};
      if (slot >= 0) slice = read_cache<Format, kSize>(cache, slot, (first + column) / 8);
      SKERRY_UNROLLED for (int i = 0; i < 8; ++i) tiles->staged[index / 4 * kStagedStride + column + i] =
          Operand(slice[i]);
    }
    threadgroup_barrier(mem_flags::mem_threadgroup);
  }

  // Leaves the products of the SIMD-group's queries with a tile of keys in `scores`.
  SKERRY_FN void multiply_keys(const device Operand* queries, const device uchar* keys, long slot) const {
    simdgroup_float8x8 products[kKeyTile / 8];
    SKERRY_UNROLLED for (int j = 0; j < kKeyTile / 8; ++j) products[j] =
        make_filled_simdgroup_matrix<float, 8, 8>(0.0f);
    for (int first = 0; first < kSize; first += kStaged) {
      stage<SKERRY_KEYS>(keys, slot, first);
      for (int column = 0; column < kStaged && first + column < kSize; column += 8) {
        Matrix query, key;
        simdgroup_load(query, queries + first + column, kSize);
        SKERRY_UNROLLED for (int j = 0; j < kKeyTile / 8; ++j) {
          simdgroup_load(key, tiles->staged + 8 * j * kStagedStride + column, kStagedStride, ulong2(0, 0), true);
          simdgroup_multiply_accumulate(products[j], query, key, products[j]);
        }
      }
    }
    SKERRY_UNROLLED for (int j = 0; j < kKeyTile / 8; ++j)
        simdgroup_store(products[j], tiles->scores[simdgroup] + 8 * j, kKeyTile);
    simdgroup_barrier(mem_flags::mem_threadgroup);
  }

  // Multiplies each query's sums by its lanes' factor, as a product with a diagonal matrix.
  SKERRY_FN void rescale(float factor) {
    const int lane = index % kLanes;
    SKERRY_UNROLLED for (int i = 2 * lane; i < 2 * lane + 2; ++i) tiles->diagonal[simdgroup][i] =
        i % 9 == 0 ? factor : 0.0f;
    simdgroup_barrier(mem_flags::mem_threadgroup);
    simdgroup_float8x8 diagonal;
    simdgroup_load(diagonal, tiles->diagonal[simdgroup], 8);
    SKERRY_UNROLLED for (int j = 0; j < kWidth / 8; ++j) simdgroup_multiply(sums[j], diagonal, sums[j]);
  }

  SKERRY_FN void add_values(const device uchar* values, long slot) {
    SKERRY_UNROLLED for (int first = 0; first < kWidth; first += kStaged) {
      stage<SKERRY_VALUES>(values, slot, slab + first);
      for (int k = 0; k < kKeyTile; k += 8) {
        Matrix weights, value;
        simdgroup_load(weights, tiles->weights[simdgroup] + k, kKeyTile);
        SKERRY_UNROLLED for (int column = 0; column < kStaged; column += 8) {
          if (first + column >= kWidth || slab + first + column >= kSize) continue;
          simdgroup_load(value, tiles->staged + k * kStagedStride + column, kStagedStride);
          simdgroup_multiply_accumulate(sums[(first + column) / 8], weights, value, sums[(first + column) / 8]);
        }
      }
    }
  }

  // `out` is the lane's query's row, or null. Gives whether all that the query's lanes wrote is finite.
  SKERRY_FN bool write(AttentionArguments a, device float* out, float factor) {
    const int lane = index % kLanes;
    float zero = 0;
    SKERRY_UNROLLED for (int first = 0; first < kWidth; first += kKeyTile) {
      simdgroup_barrier(mem_flags::mem_threadgroup);
      SKERRY_UNROLLED for (int column = 0; column < kKeyTile; column += 8) {
        if (first + column < kWidth)
          simdgroup_store(sums[(first + column) / 8], tiles->scores[simdgroup] + column, kKeyTile);
      }
      simdgroup_barrier(mem_flags::mem_threadgroup);
      const int column = slab + first + lane % 4 * 8;
      float piece[8];
      SKERRY_UNROLLED for (int i = 0; i < 8; ++i) piece[i] =
          column < kSize ? tiles->scores[simdgroup][lane * 8 + i] * factor : 0.0f;
      write_piece(a, piece, lane, column < kSize && out != nullptr ? out + column : nullptr);
      SKERRY_UNROLLED for (int i = 0; i < 8; ++i) zero = fma(piece[i], 0.0f, zero);
    }
    return team_sum<4>(zero) == 0 || out == nullptr;
  }

  threadgroup AttentionTiles<Operand>* tiles;
  int index, simdgroup, slab;
  simdgroup_float8x8 sums[kWidth / 8];
};

}  // namespace skerry::msl

kernel void attend_many(const constant AttentionArguments& arguments [[buffer(0)]],
                        const device int* positions [[buffer(1)]], const device int* sequences [[buffer(2)]],
                        const device int* page_table [[buffer(3)]], const device int* horizons [[buffer(4)]],
                        const device uchar* keys [[buffer(5)]], const device uchar* values [[buffer(6)]],
                        const device Operand* queries [[buffer(7)]], const device float* factors [[buffer(8)]],
                        const device float* sinks [[buffer(9)]], device float* out [[buffer(10)]],
                        const device float* mask [[buffer(11)]],
                        threadgroup AttentionTiles<Operand>* tiles [[threadgroup(0)]],
                        uint3 group [[threadgroup_position_in_grid]], uint index [[thread_index_in_threadgroup]],
                        uint simdgroup [[simdgroup_index_in_threadgroup]], uint lane [[thread_index_in_simdgroup]]) {
  const AttentionArguments a = own(arguments);
  const int sharing = a.heads / a.kv_heads, kv_head = int(group.y), first_query = int(group.x) * kQueryTile;
  const int query = first_query + int(index / 4), token = query / sharing, head = kv_head * sharing + query % sharing;
  const int end_token = min((first_query + kQueryTile - 1) / sharing + 1, a.tokens);
  const long first_row = query_row(a, 0, kv_head * sharing);
  const float slope = slope_of(a, head);
  Worker worker;
  worker.tiles = tiles;
  worker.index = int(index);
  worker.simdgroup = int(simdgroup);
  worker.slab = int(group.z) * kSlab;

  // Padding counts as a sequence that sees nothing.
  for (int first = first_query / sharing, next = first; first < end_token; first = next) {
    const bool is_padding = positions[first] < 0;
    while (next < end_token && (positions[next] < 0) == is_padding &&
           (is_padding || sequences[next] == sequences[first]))
      ++next;
    const bool is_served = token >= first && token < next;
    Seen seen = {};
    if (is_served) seen = seen_by(a, positions, horizons, token);
    const float factor = seen.end > 0 ? factors[first_row + query] : 0.0f;
    const Pages pages = pages_of(a, page_table, sequences[first], kv_head);
    const int end = seen_by(a, positions, horizons, next - 1).end;

    SKERRY_UNROLLED for (int j = 0; j < kWidth / 8; ++j) worker.sums[j] =
        make_filled_simdgroup_matrix<float, 8, 8>(0.0f);
    SplitSoftmax softmax = {kNoScore, 0};
    for (int start = seen_by(a, positions, horizons, first).begin; start < end; start += kKeyTile) {
      const long slot = start + int(index / 4) < end ? pages.slot(a, start + int(index / 4)) : -1;
      worker.multiply_keys(queries + (first_row + first_query + simdgroup * 8) * kSize, keys, slot);

      float scores[8], largest = softmax.largest;
      SKERRY_UNROLLED for (int i = 0; i < 8; ++i) {
        const int position = start + int(lane % 4) * 8 + i;
        const float score = score_of(a, tiles->scores[simdgroup][lane * 8 + i] * factor, slope, seen.own, position);
        scores[i] =
            position >= seen.begin && position < seen.end && !hides(a, mask, token, position) ? score : -INFINITY;
        largest = fmax(largest, scores[i]);
      }
      largest = fmax(largest, from_partner(largest, 1));
      largest = fmax(largest, from_partner(largest, 2));
      const float kept = weight_of(softmax.largest, largest);
      softmax = {largest, softmax.total * kept};
      SKERRY_UNROLLED for (int i = 0; i < 8; ++i) {
        const Operand weight = Operand(weight_of(scores[i], largest));
        tiles->weights[simdgroup][lane * 8 + i] = weight;
        softmax.total += float(weight);
      }
      if (simd_any(kept != 1)) worker.rescale(kept);
      worker.add_values(values, slot);
    }
    softmax.total = team_sum<4>(softmax.total);
    const bool is_finite = worker.write(a, is_served ? out + (long(token) * a.heads + head) * kSize : nullptr,
                                        final_factor(a, sinks, head, softmax));
    if (!simd_any(!is_finite)) continue;

    simdgroup_barrier(mem_flags::mem_device);
    for (int i = 0; i < 8; ++i) {
      if (!simd_any(!is_finite && int(lane / 4) == i)) continue;
      const int again = first_query + int(simdgroup) * 8 + i;
      const int its_token = again / sharing, its_head = kv_head * sharing + again % sharing;
      const Seen its = seen_by(a, positions, horizons, its_token);
      OneRow row = {queries + (first_row + again) * kSize, keys,          values, int(lane),
                    worker.slab + int(lane) * 8,           {kNoScore, 0}, {}};
      for (int position = its.begin; position < its.end && row.softmax.total >= 0; ++position) {
        if (hides(a, mask, its_token, position)) continue;
        const long slot = pages.slot(a, position);
        const float product = row.product(slot) * factors[first_row + again];
        row.add(score_of(a, product, slope_of(a, its_head), its.own, position), slot);
      }
      row.write(a, out + (long(its_token) * a.heads + its_head) * kSize, final_factor(a, sinks, its_head, row.softmax));
    }
  }
}
