// The first few of a sorted order, without sorting: a group of lanes holds a stretch of the row, and takes its least
// key again and again. What the stretches of a longer row picked makes a shorter row, in which equal values keep their
// order.
#include "backends/cuda/kernels/pick.h"
#include "backends/cuda/kernels/row_groups.cuh"
#include "portable/scalars.h"

namespace skerry::cuda {
namespace {

// A key above its place in the stretch.
constexpr uint64_t kNoEntry = UINT64_MAX;

struct Least {
  SKERRY_DEVICE uint64_t operator()(uint64_t a, uint64_t b) const { return a < b ? a : b; }
};

SKERRY_DEVICE uint64_t warp_reduce(uint64_t entry, Least) {
  const uint32_t key = __reduce_min_sync(kAllLanes, static_cast<uint32_t>(entry >> 32));
  return uint64_t{key} << 32 | __reduce_min_sync(kAllLanes, entry >> 32 == key ? static_cast<uint32_t>(entry) : ~0u);
}

struct Candidates {
  uint32_t* values;  // null after the last round
  int32_t* indices;  // null before the first, where they are the columns
  int64_t columns;
};

struct Round {
  RowGroups groups;
  Candidates in, out;
  int wanted;
  bool is_integer, descending;
};

SKERRY_DEVICE void store_pick(const Round& p, const RowGroup& group, int rank, uint64_t entry) {
  const int64_t place = group.begin + static_cast<uint32_t>(entry), from = group.row * p.in.columns + place;
  const int64_t to = group.row * p.out.columns + group.piece * p.wanted + rank;
  p.out.indices[to] = p.in.indices != nullptr ? p.in.indices[from] : place;
  if (p.out.values != nullptr) p.out.values[to] = p.in.values[from];
}

// For a group of several warps, which would meet at barriers for every pick. Each warp finds a key that its share of
// the wanted ones do not pass. Few keys pass none of those, and each of them counts the others below it. Where they
// are more than the lanes, as in a sorted row, it gives false.
SKERRY_DEVICE bool pick_below_bound(const Round& p, const RowGroup& group,
                                    const Quad<uint32_t> (&keys)[RowGroups::kQuads]) {
  __shared__ uint64_t of_block[RowGroups::kMostThreads];
  __shared__ uint32_t counts[RowGroups::kMostThreads / kWarpSize];
  uint64_t* const listed = of_block + (threadIdx.x - group.lane);
  uint32_t& count = counts[(threadIdx.x - group.lane) / kWarpSize];
  if (group.lane == 0) count = 0;

  uint32_t least = UINT32_MAX, bound = 0;
#pragma unroll
  for (int i = 0; i < RowGroups::kEach; ++i) least = min(least, keys[i / 4].of[i % 4]);
  for (int found = 0; found * group.lanes < p.wanted * kWarpSize; ++found) {
    bound = __reduce_min_sync(kAllLanes, least);
    if (least == bound) least = UINT32_MAX;
  }
  bound = __reduce_max_sync(kAllLanes, group.of_warps(bound, 0u));

  const int length = group.length_from(group.begin);
#pragma unroll
  for (int i = 0; i < RowGroups::kEach; ++i) {
    const uint32_t key = keys[i / 4].of[i % 4];
    if (key > bound || group.offset(i / 4) + i % 4 >= length) continue;
    const uint32_t slot = atomicAdd(&count, 1);
    if (slot < group.lanes) listed[slot] = uint64_t{key} << 32 | (group.offset(i / 4) + i % 4);
  }
  __syncthreads();
  if (__syncthreads_or(count > group.lanes)) return false;
  if (group.lane >= count || !group.present) return true;
  int rank = 0;
  for (int i = 0; i < count; ++i) rank += listed[i] < listed[group.lane];
  if (rank < p.wanted) store_pick(p, group, rank, listed[group.lane]);
  return true;
}

template <bool kBounds>
__global__ void __launch_bounds__(RowGroups::kMostThreads) pick_from_stretches(const __grid_constant__ Round p) {
  const RowGroup group(p.groups);
  const int64_t first = group.row * p.in.columns + group.begin;
  const int length = group.length_from(group.begin);
  follow_previous_kernel();
  Quad<uint32_t> keys[RowGroups::kQuads];
  load_stretch<uint32_t>(group, p.in.values + first, length, keys);
  uint32_t open = 0;  // a bit for each key that may still be picked
#pragma unroll
  for (int i = 0; i < RowGroups::kQuads; ++i) {
    for (uint32_t& key : keys[i].of) key = portable::sort_key(key, p.is_integer, p.descending);
    open |= ((1 << min(max(length - group.offset(i), 0), 4)) - 1) << 4 * i;
  }
  if constexpr (kBounds) {
    if (open != (1 << RowGroups::kEach) - 1) {
#pragma unroll
      for (int i = 0; i < RowGroups::kEach; ++i) keys[i / 4].of[i % 4] |= (open >> i & 1) - 1;  // absent ones come last
    }
    if (pick_below_bound(p, group, keys)) return;
  }

  uint64_t own = kNoEntry;
  bool stale = true;
  for (int rank = 0; rank < min(p.wanted, length); ++rank) {
    if (stale) {
      uint32_t least = UINT32_MAX;
      int best = 0;
#pragma unroll
      for (int i = RowGroups::kEach - 1; i >= 0; --i) {
        if ((open >> i & 1) != 0 && keys[i / 4].of[i % 4] <= least) least = keys[i / 4].of[i % 4], best = i;
      }
      own = open == 0 ? kNoEntry : uint64_t{least} << 32 | (group.offset(best / 4) + best % 4);
      open &= ~(1 << best);
    }
    stale = group.reduce(own, kNoEntry, Least{}) == own;
    if (stale && group.present) store_pick(p, group, rank, own);
  }
}

}  // namespace

void lower_pick(const SortStep& step, Lowering& lowering) {
  const Operand& x = step.inputs[0];
  const int64_t rows = x.shape.rows(), wanted = step.out.shape[-1];
  for (Candidates in{lowering.address<uint32_t>(x), nullptr, x.shape[-1]};;) {
    RowGroups groups(rows, in.columns, lowering.card());
    Candidates out{nullptr, lowering.address<int32_t>(step.out), wanted};
    if (in.columns > groups.stretch()) {
      groups.cut(1);
      const int64_t whole = groups.pieces - 1;
      out.columns = whole * wanted + std::min(wanted, in.columns - whole * groups.piece_columns);
      out.values = lowering.workspace<uint32_t>(rows * out.columns);
      out.indices = lowering.workspace<int32_t>(rows * out.columns);
    }
    const bool bounds = wanted > 2 && groups.lanes() > kWarpSize;
    lowering.launch(bounds ? pick_from_stretches<true> : pick_from_stretches<false>, groups.launch_shape(),
                    Round{groups, in, out, static_cast<int>(wanted), x.type == Type::I32, step.op.descending});
    if (groups.pieces == 1) return;
    in = out;
  }
}

}  // namespace skerry::cuda
