// Who does what of a step. The streamer and the workers both work it out, and so agree on the order of the pieces.
#pragma once

#include "backends/cuda/chain/problem.cuh"
#include "base/math.h"

namespace skerry::cuda {

// A batch of a block's tiles, whose sums it holds at once. Its rows of units are those tiles, and with a gate the same
// tiles of the second matrix after them. Within a chunk of columns, units are dealt to the workers in even shares.
struct Batch {
  int part, first_tile, tiles, rows;
  Divisor chunk_units;
  int tile_units;

  SKERRY_DEVICE uint32_t units() const { return rows * chunk_units.value; }
  SKERRY_DEVICE int part_of(int row) const { return part + (row >= tiles ? 1 : 0); }
  SKERRY_DEVICE int tile_of(int row) const { return first_tile + row - (row >= tiles ? tiles : 0); }
  SKERRY_DEVICE int worker_of(int unit) const { return ((unit + 1) * kWorkers - 1) / Divisor::of(units()); }
};

class Batches {
 public:
  SKERRY_DEVICE explicit Batches(const Matvec& m)
      : next_(blockIdx.x * m.block_tiles + min(blockIdx.x, m.blocks_with_more)),
        left_(m.block_tiles + (static_cast<int>(blockIdx.x) < m.blocks_with_more ? 1 : 0)) {}

  SKERRY_DEVICE bool any() const { return left_ > 0; }

  SKERRY_DEVICE Batch next(const Matvec& m) {
    int part = 0, first = next_;
    while (first >= m.parts[part].tiles) first -= m.parts[part++].tiles;
    // With no more rows than workers, a worker's share touches at most two.
    const bool gated = m.outputs.gate != Gate::none;
    const int tiles = min(gated ? kWorkers / 2 : kWorkers, min(left_, m.parts[part].tiles - first));
    next_ += tiles;
    left_ -= tiles;
    return {part, first, tiles, gated ? 2 * tiles : tiles, m.parts[part].chunk_units, m.parts[part].tile_units};
  }

 private:
  int next_, left_;
};

// The part of a worker's share that lies in one row.
struct Segment {
  int row, first_unit;
  int units;  // to read, which is fewer than the share where the last chunk is short
};

struct Share {
  int row, first_unit, end_unit;  // the end counts from the start of `row`, and may lie in the next

  SKERRY_DEVICE Share(const Batch& batch, int worker) {
    const int first = batch.units() * worker / kWorkers;
    row = first / batch.chunk_units;
    first_unit = first - row * batch.chunk_units.value;
    end_unit = batch.units() * (worker + 1) / kWorkers - row * batch.chunk_units.value;
  }

  SKERRY_DEVICE int segments(const Batch& batch) const { return end_unit > batch.chunk_units.value ? 2 : 1; }

  // The chunk starts at unit `chunk` of each tile.
  SKERRY_DEVICE Segment segment(const Batch& batch, int which, int chunk) const {
    const int first = which == 0 ? first_unit : 0, present = min(batch.chunk_units.value, batch.tile_units - chunk);
    return {row + which, first, max(0, min(end_unit - which * batch.chunk_units.value, present) - first)};
  }
};

// Workers take a stretch's pieces in turn: the keys of these many positions, and then their values.
constexpr int piece_positions(int padded_size) { return padded_size > 128 ? 8 : 16; }

// A whole warp calls this.
SKERRY_DEVICE Stretch stretch_of(const TokenAttention& p, int slot) {
  const Attention& a = p.a;
  const int item = slot / p.max_splits, head_block = item % p.head_blocks,
            in_group = head_block * TokenAttention::kBlockHeads;
  Stretch s{.token = item / p.head_blocks / a.kv_heads, .kv_head = item / p.head_blocks % a.kv_heads};
  s.first_head = s.kv_head * a.group + in_group;
  s.heads = min(TokenAttention::kBlockHeads, a.group - in_group);
  s.split = slot % p.max_splits;
  s.position = a.positions[s.token];
  s.sequence = a.sequences[s.token];
  // Lane 0 looks at the next token, and the others ever further back.
  const uint32_t in_run =
      __ballot_sync(kAllLanes, a.same_run(s.token, lane_index() == 0 ? s.token + 1 : s.token - lane_index()));
  s.fresh = s.position + 1 - __ffs(~(in_run >> 1));
  s.page = s.position < 0 ? 0 : a.page_of(s.sequence, s.position);

  // Joining splits costs about as much as two rounds of the workers.
  const int piece = piece_positions(padded_head_size(a.size)), first = a.first_visible(s.position);
  const int pieces = divide_up(s.position + 1 - (first & -piece), piece), rounds = divide_up(pieces, kWorkers);
  const int each = max(1, divide_up(pieces, rounds <= 2 ? 1 : min(rounds, p.max_splits)));
  s.splits = p.only_lone && (s.position < 0 || (in_run & 3) != 0) ? 0 : max(1, divide_up(pieces, each));
  s.start = (first & -piece) + s.split * each * piece;
  s.begin = max(first, s.start);
  s.end = s.split < s.splits ? min(s.position + 1, s.start + each * piece) : 0;
  return s;
}

}  // namespace skerry::cuda
