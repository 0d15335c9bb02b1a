// Sorts tiles of each row, and then merges neighbouring runs until one is left. A run keeps only as many entries as
// the output wants. An entry is a key above its index, so no two are equal and the order is stable. All launches are
// fixed beforehand and nothing is allocated, so they can be captured.
#include <cub/block/block_merge_sort.cuh>

#include "backends/cuda/kernels/pick.h"
#include "backends/cuda/kernels/ptx.cuh"
#include "base/math.h"
#include "portable/scalars.h"

namespace skerry::cuda {
namespace {

constexpr uint64_t kNoEntry = UINT64_MAX;
constexpr int kMergeThreads = 256;

// Each row's sorted runs, of which each stands for `span` columns. The last stage has only indices to write.
struct Runs {
  uint64_t* entries;
  int32_t* indices;
  int64_t columns, wanted, span;

  __host__ __device__ int64_t count() const { return (columns + span - 1) / span; }
  __host__ __device__ int64_t room() const { return wanted < span ? wanted : span; }
  SKERRY_DEVICE int64_t length(int64_t run) const {
    const int64_t left = columns - run * span;
    return left < 0 ? 0 : left < room() ? left : room();
  }
  SKERRY_DEVICE int64_t start(int64_t row, int64_t run) const { return (row * count() + run) * room(); }

  SKERRY_DEVICE void store(int64_t start, int64_t rank, uint64_t entry) const {
    if (rank >= room()) return;
    if (span >= columns) {
      indices[start + rank] = static_cast<int32_t>(entry);
    } else {
      entries[start + rank] = entry;
    }
  }
};

struct Tiles {
  const uint32_t* x;
  bool is_integer, descending;
  Runs out;
};

struct Below {
  SKERRY_DEVICE bool operator()(uint64_t a, uint64_t b) const { return a < b; }
};

template <int kThreads, int kEach>
__global__ void __launch_bounds__(kThreads) sort_tiles(const Tiles p) {
  follow_previous_kernel();
  const auto tiles = static_cast<uint32_t>(p.out.count());
  const int64_t row = blockIdx.x / tiles, tile = blockIdx.x % tiles, start = blockIdx.x * p.out.room();
  uint64_t entries[kEach];
#pragma unroll
  for (int i = 0; i < kEach; ++i) {
    const int64_t column = (tile * kEach + i) * kThreads + threadIdx.x;
    const bool present = column < p.out.columns;
    const uint32_t key =
        portable::sort_key(present ? p.x[row * p.out.columns + column] : 0, p.is_integer, p.descending);
    entries[i] = present ? uint64_t{key} << 32 | column : kNoEntry;
  }
  using Sorter = cub::BlockMergeSort<uint64_t, kThreads, kEach>;
  __shared__ typename Sorter::TempStorage storage;
  Sorter(storage).Sort(entries, Below{});
#pragma unroll
  for (int i = 0; i < kEach; ++i) {
    if (entries[i] != kNoEntry) p.out.store(start, threadIdx.x * kEach + i, entries[i]);
  }
}

struct Merge {
  Runs in, out;
  int64_t places;
};

// An entry's new rank is its old one plus the number of entries below it in the other run.
__global__ void merge_runs(const Merge p) {
  follow_previous_kernel();
  const int64_t place = int64_t{blockIdx.x} * kMergeThreads + threadIdx.x;
  const int64_t rank = place % p.in.room(), run = place / p.in.room() % p.in.count(),
                row = place / p.in.room() / p.in.count();
  if (place >= p.places || rank >= p.in.length(run)) return;
  const uint64_t entry = p.in.entries[place], *other = p.in.entries + p.in.start(row, run ^ 1);
  int64_t low = 0, high = p.in.length(run ^ 1);
  while (low < high) {
    const int64_t middle = (low + high) / 2;
    if (other[middle] < entry) {
      low = middle + 1;
    } else {
      high = middle;
    }
  }
  p.out.store(p.out.start(row, run / 2), rank + low, entry);
}

struct TileKernel {
  void (*kernel)(Tiles);
  int threads, span;
};

template <int kThreads, int kEach>
TileKernel tile_kernel() {
  return {sort_tiles<kThreads, kEach>, kThreads, kThreads * kEach};
}

}  // namespace

void lower(const SortStep& step, Lowering& lowering) {
  const Operand& x = step.inputs[0];
  const int64_t rows = x.shape.rows(), columns = x.shape[-1], wanted = step.out.shape[-1];
  if (wanted <= kMostPicks) return lower_pick(step, lowering);
  const TileKernel tiles = columns <= 256 ? tile_kernel<32, 8>() : tile_kernel<256, 16>();
  const auto places = [&](const Runs& runs) { return rows * runs.count() * runs.room(); };

  std::vector<Runs> stages{{nullptr, lowering.address<int32_t>(step.out), columns, wanted, tiles.span}};
  int64_t most = 0;
  while (stages.back().span < columns) {
    Runs next = stages.back();
    most = std::max(most, places(next));
    next.span *= 2;
    stages.push_back(next);
  }
  uint64_t* const buffers[] = {lowering.workspace<uint64_t>(most), lowering.workspace<uint64_t>(most)};
  for (size_t i = 0; i < stages.size(); ++i) stages[i].entries = buffers[i % 2];

  lowering.launch(tiles.kernel, {dim3(rows * stages[0].count()), dim3(tiles.threads)},
                  Tiles{lowering.address<uint32_t>(x), x.type == Type::I32, step.op.descending, stages[0]});
  for (size_t i = 1; i < stages.size(); ++i) {
    const Merge merge{stages[i - 1], stages[i], places(stages[i - 1])};
    lowering.launch(merge_runs, {dim3(divide_up(merge.places, kMergeThreads)), kMergeThreads}, merge);
  }
}

}  // namespace skerry::cuda
