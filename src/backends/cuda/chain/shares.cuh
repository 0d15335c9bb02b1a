// Who does what of a step. The streamer and the workers both work it out, and so agree on the order of the pieces.
#pragma once

#include "backends/cuda/chain/problem.cuh"
#include "base/math.h"

namespace skerry::cuda {

// A batch of a block's tiles, whose sums it holds at once. Its rows of units are those tiles, and with a gate the same
// tiles of the second matrix after them. Units are dealt to the workers in even, contiguous shares.
struct Batch {
  int part, first_tile, tiles, rows;
  int first_unit;  // of the block's chunk in each tile
  Divisor row_units;
  int token;  // for experts

  SKERRY_DEVICE uint32_t units() const { return rows * row_units.value; }
  SKERRY_DEVICE int part_of(int row) const { return part + (row >= tiles ? 1 : 0); }
  SKERRY_DEVICE int tile_of(int row) const { return first_tile + row - (row >= tiles ? tiles : 0); }
  SKERRY_DEVICE int worker_of(int unit) const { return ((unit + 1) * kWorkers - 1) / Divisor::of(units()); }
};

template <bool kRich, bool kMayHaveTwins>
class Batches {
 public:
  SKERRY_DEVICE explicit Batches(const Matvec& m) {
    static_assert(MatmulStep::kMaxParts == 3);
    const ChosenExperts& e = m.experts;
    token_ = kRich ? static_cast<int>(blockIdx.x) / e.token_blocks : 0;
    const int block = blockIdx.x - token_ * e.token_blocks.value, twins = kMayHaveTwins ? m.twins : 0;
    const int teams_before = (block >> twins) / m.chunks, team = teams_before << twins | (block & twins);
    chunk_ = (block >> twins) - teams_before * m.chunks.value;
    part_ = team < m.parts[0].end_team ? 0 : team < m.parts[1].end_team ? 1 : 2;
    const Matvec::Part& part = m.parts[part_];
    const int own = team - (part_ > 0 ? m.parts[part_ - 1].end_team : 0);
    next_ = token_ * e.token_tiles + own * part.team_tiles + min(own, part.teams_with_more);
    left_ = team < part.end_team && (!kRich || token_ < e.tokens)
                ? part.team_tiles + (own < part.teams_with_more ? 1 : 0)
                : 0;
  }

  SKERRY_DEVICE int token() const { return token_; }
  SKERRY_DEVICE int chunk() const { return chunk_; }
  SKERRY_DEVICE bool any() const { return left_ > 0; }

  SKERRY_DEVICE Batch next(const Matvec& m) {
    const Matvec::Part& part = m.parts[part_];
    const bool gated = m.outputs.gate != Gate::none;
    const int tiles = min(m.batch_tiles, left_), first_unit = chunk_ * part.chunk_units;
    left_ -= tiles;
    next_ += tiles;
    return {part_,      next_ - tiles,
            tiles,      gated ? 2 * tiles : tiles,
            first_unit, Divisor::of(min(part.chunk_units, part.tile_units - first_unit)),
            token_};
  }

 private:
  int token_, chunk_, part_, next_, left_;
};

// The part of a worker's share that lies in one row.
struct Segment {
  int row, first_unit, units;
};

struct Share {
  Segment first;
  int more_units;  // at the start of the next row

  SKERRY_DEVICE Share(const Batch& batch, int worker) {
    const int begin = batch.units() * worker / kWorkers, end = batch.units() * (worker + 1) / kWorkers;
    const int row = begin / batch.row_units, row_end = (row + 1) * batch.row_units.value;
    first = {row, begin - row * batch.row_units.value, min(end, row_end) - begin};
    more_units = max(0, end - row_end);
  }

  SKERRY_DEVICE Segment second() const { return {first.row + 1, 0, more_units}; }
};

// Workers take a stretch's pieces in turn: each part of the keys of these many positions, and then their values.
constexpr int piece_positions(int padded_size) { return padded_size > 128 ? 8 : 16; }

// A whole warp calls this.
SKERRY_DEVICE Stretch stretch_of(const TokenAttention& p, int slot) {
  const Attention& a = p.a;
  const int split = p.max_splits > 1 ? slot / p.items : 0, item_part = slot - split * p.items.value;
  const int item = item_part >> (p.parts - 1), in_group = item % p.head_blocks * TokenAttention::kBlockHeads;
  Stretch s{.token = item / p.head_blocks / a.kv_heads, .kv_head = item / p.head_blocks % a.kv_heads};
  s.first_head = s.kv_head * a.group + in_group;
  s.heads = min(TokenAttention::kBlockHeads, a.group - in_group);
  s.split = split;
  s.part = item_part & (p.parts - 1);
  s.first_partial = item_part * p.max_splits;
  s.position = a.positions[s.token];
  s.sequence = a.sequences[s.token];
  // Lane 0 looks at the next token, and the others ever further back.
  const uint32_t in_run =
      __ballot_sync(kAllLanes, a.same_run(s.token, lane_index() == 0 ? s.token + 1 : s.token - lane_index()));
  const int end = a.last_visible(s.token, s.position) + 1;
  s.fresh = a.stores ? s.position + 1 - __ffs(~(in_run >> 1)) : end;
  s.page = s.position < 0 ? 0 : a.page_of(s.sequence, s.position);

  // Joining splits costs about as much as two rounds of the workers.
  const int piece = piece_positions(padded_head_size(a.size)), first = a.first_visible(s.position);
  const int pieces = divide_up(end - (first & -piece), piece), rounds = divide_up(pieces, kWorkers);
  const int each = max(1, divide_up(pieces, rounds <= 2 ? 1 : min(rounds, p.max_splits)));
  s.splits = p.only_lone && (s.position < 0 || (in_run & 3) != 0) ? 0 : max(1, divide_up(pieces, each));
  s.start = (first & -piece) + s.split * each * piece;
  s.begin = max(first, s.start);
  s.end = s.split < s.splits ? min(end, s.start + each * piece) : 0;
  return s;
}

}  // namespace skerry::cuda
