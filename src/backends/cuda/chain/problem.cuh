// A chain is a stretch of matmuls and attention over a few tokens, run by one kernel with one block on each
// multiprocessor. Such steps are bound by reading the weights, and between them the blocks must wait for each other.
// So one warp of each block does nothing but stream weights into shared memory, running ahead across those waits,
// and memory stays busy while the other warps, the workers, are held up.
#pragma once

#include "backends/cuda/attention/one_token.cuh"
#include "backends/cuda/kernels/activations.cuh"

namespace skerry::cuda {

constexpr int kChainTokens = 8;  // the width of a tensor-core product
constexpr int kWorkers = 15, kWorkerThreads = kWorkers * kWarpSize;
constexpr int kStripColumns = 256;  // activations that share a scale

struct Matvec {
  MatmulInput input;
  MatmulOutputs outputs;
  struct Units {
    int16_t columns, bytes, per_piece;
  } units[MatmulStep::kMaxParts];
  int32_t tiles;          // of all parts, where a gate's two count once
  int32_t chunk_columns;  // whose activations fit in shared memory at once
};

struct __align__(16) ChainStep {
  bool is_attention;
  union {
    Matvec matvec;
    TokenAttention attention;
  };
};

struct Chain {
  const ChainStep* steps;
  uint32_t* arrivals;    // at the barrier between steps
  uint64_t* step_times;  // or null
  int32_t count;
  int32_t area_bytes, ring_bytes;
  int32_t pieces_in_flight;  // for each worker
  uint64_t* trace;           // TUNE
};

constexpr int kPiecesAhead = 8, kStepsAhead = 8;

// Shared memory holds this, then the area that the current step works in, then each worker's ring of weights.
struct __align__(128) ChainShared {
  ChainStep steps[kStepsAhead];
  Barrier landed[kWorkers][kPiecesAhead];
  volatile uint32_t consumed[kWorkers];  // each worker's RingCursor::mark
  volatile int32_t steps_described, steps_finished;

  static SKERRY_DEVICE ChainShared& get() { return *reinterpret_cast<ChainShared*>(dynamic_shared); }
  static SKERRY_DEVICE unsigned char* area() { return dynamic_shared + sizeof(ChainShared); }
  static SKERRY_DEVICE unsigned char* ring(const Chain& chain, int worker) {
    return area() + chain.area_bytes + worker * chain.ring_bytes;
  }
};

// A position in a worker's ring. The streamer and the worker each keep one, and make the same moves with it.
struct RingCursor {
  uint32_t lap_start = 0, offset = 0, pieces = 0;

  // A piece is never cut by the ring's end.
  SKERRY_DEVICE RingCursor placed(uint32_t bytes, uint32_t ring_bytes) const {
    return offset + bytes > ring_bytes ? RingCursor{lap_start + ring_bytes, 0, pieces} : *this;
  }
  SKERRY_DEVICE RingCursor after(uint32_t bytes) const { return {lap_start, offset + bytes, pieces + 1}; }

  // Pieces are multiples of 16 bytes, which leaves the low bits to count them.
  SKERRY_DEVICE uint32_t mark() const { return (lap_start + offset) | (pieces & 15); }

  static SKERRY_DEVICE Barrier& barrier(int worker, uint32_t piece) {
    return ChainShared::get().landed[worker][piece % kPiecesAhead];
  }
  static SKERRY_DEVICE uint32_t parity(uint32_t piece) { return piece / kPiecesAhead % 2; }
};

// A batch of a block's tiles, whose sums it holds at once. With a gate, the two matrices' tiles follow each other.
// Within a chunk of columns, the batch's units are dealt to the workers in even, contiguous shares.
struct Batch {
  int part, first_tile, tiles;  // of the outputs
  int rows_of_units;            // the tiles to read
  int chunk_units, tile_units;  // of one tile
  int workers;

  SKERRY_DEVICE int units() const { return rows_of_units * chunk_units; }
  SKERRY_DEVICE int first_unit(int worker) const {
    return static_cast<uint32_t>(units() * min(worker, workers)) / workers;
  }
  SKERRY_DEVICE int worker_of(int unit) const { return static_cast<uint32_t>((unit + 1) * workers - 1) / units(); }
};

class Batches {
 public:
  SKERRY_DEVICE explicit Batches(const Matvec& m)
      : next_(m.tiles * blockIdx.x / gridDim.x), end_(m.tiles * (blockIdx.x + 1) / gridDim.x) {}

  SKERRY_DEVICE bool next(const Matvec& m, Batch& batch) {
    if (next_ == end_) return false;
    int part = 0, first = next_;
    while (first >= m.outputs.parts[part].weights.tiles()) first -= m.outputs.parts[part++].weights.tiles();
    // With no more tiles than workers, a worker's share touches at most two.
    const int copies = m.outputs.gate == Gate::none ? 1 : 2, most = copies == 1 ? kWorkers : kWorkers / 2;
    const int tiles = min(most, min(end_ - next_, m.outputs.parts[part].weights.tiles() - first));
    const int shift = __ffs(m.units[part].columns) - 1, tile_units = round_up(m.input.columns, kSpanColumns) >> shift;
    batch = {part, first, tiles, tiles * copies, min(m.chunk_columns >> shift, tile_units), tile_units};
    batch.workers = min(kWorkers, batch.units());
    next_ += tiles;
    return true;
  }

 private:
  int next_, end_;
};

// The part of a worker's share that lies in one tile.
struct Segment {
  int row;         // among the batch's rows of units
  int first_unit;  // in the chunk
  int units;       // to read, which is fewer than the share where the last chunk is short
  bool in_share;
};

struct Share {
  int row, first_unit, units;

  SKERRY_DEVICE Share(const Batch& batch, int worker) {
    const int first = batch.first_unit(worker);
    row = static_cast<uint32_t>(first) / batch.chunk_units;
    first_unit = first - row * batch.chunk_units;
    units = batch.first_unit(worker + 1) - first;
  }

  // `which` is 0 or 1, and the chunk starts at unit `chunk_start` of each tile.
  SKERRY_DEVICE Segment segment(const Batch& batch, int which, int chunk_start) const {
    const int first = which == 0 ? first_unit : 0,
              end = min(first_unit + units - which * batch.chunk_units, batch.chunk_units);
    return {row + which, first, max(0, min(end, batch.tile_units - chunk_start) - first), end > first};
  }
};

SKERRY_DEVICE const MatmulPart& part_of(const Matvec& m, const Batch& batch, int row) {
  return m.outputs.parts[batch.part + (row >= batch.tiles ? 1 : 0)];
}

}  // namespace skerry::cuda
