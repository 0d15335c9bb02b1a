// A chain is a stretch of matmuls and attention over a few tokens, run by one kernel with one block on each
// multiprocessor. Such steps are bound by reading weights and caches, yet each needs all of the one before. So a
// block's warps have three roles:
//
//   the streamer   copies weights and cached positions into shared memory. It runs ahead across steps, and so keeps
//                  memory busy while the workers wait for each other.
//   the workers    multiply and attend.
//   the keeper     fetches the steps' descriptions, and keeps count of the steps that all blocks have finished.
//
// Between two steps every instruction counts, at several cycles each, so the host works out all that it can.
#pragma once

#include "backends/cuda/attention/problem.cuh"
#include "backends/cuda/chain/dependencies.h"
#include "backends/cuda/chain/mail.cuh"
#include "backends/cuda/delta/problem.cuh"
#include "backends/cuda/experts/routing.cuh"
#include "backends/cuda/kernels/grids.cuh"

namespace skerry::cuda {

constexpr int kWorkers = 14, kWorkerThreads = kWorkers * kWarpSize, kChainThreads = kWorkerThreads + 2 * kWarpSize;

// Divides numbers under 2^20 in four instructions.
struct Divisor {
  int32_t value;
  float reciprocal;

  static __host__ SKERRY_DEVICE Divisor of(int value) { return {value, 1.0f / static_cast<float>(value)}; }
  SKERRY_DEVICE friend int operator/(int n, Divisor d) {
    return static_cast<int>((static_cast<float>(n) + 0.5f) * d.reciprocal);
  }
};

// Offsets in the working area. Activations that share a scale make a strip.
struct MatvecArea {
  static constexpr int kStripColumns = 256;
  // Worker w's sums for row i have slot w + i: the two only ever grow together.
  static constexpr int kSlots = 2 * kWorkers - 1;
  // Each strip's factor comes first, as [strip][token], or else the terms of IntegerActivations.
  int32_t squares, token_strips;  // [token][strip, padded to a multiple of 4]
  int32_t sums;                   // [slot][token][row]
  int32_t halves, token_bytes;    // [token][column]. Any grids come just before
};

// For experts, each token has blocks of its own, which see a matvec of one token. Its matrix is the chosen ones: one
// below another, or side by side where their results are mixed. The tokens' matrices are again one below another.
struct ChosenExperts {
  enum class Kind : int32_t { none, stacked, mixed };

  Kind kind;
  int32_t tokens, used;
  Divisor token_blocks;
  int32_t token_tiles, token_columns;
  int32_t expert_tiles;
  Divisor extent;          // of an expert: its tiles where stacked, and its units where mixed
  Divisor padded_vectors;  // an expert's activations, in fours
  int32_t vectors;
  const float* bias[2];
  // The streamer of each of a token's blocks routes it, since it is the first to need the choices. The step's mail is
  // then the logits. It has no tokens where an earlier step has routed.
  Route route;
  int32_t steps_routed;  // once it is done
};

// Where the activations do not fit in shared memory, columns are cut into chunks and a team of blocks takes the same
// tiles, one chunk each. That also keeps down what each block reads of them, which is most of the cost of eight tokens.
struct Matvec {
  MatmulInput input;
  MatmulOutputs outputs;
  Grids grids;
  // Each has its own teams. A gate's two matrices are one part.
  struct Part {
    int16_t end_team, teams_with_more;
    int32_t team_tiles, tiles_before, tile_units;
    int16_t chunk_units, unit_bytes, piece_units;
    bool has_quads;
    int32_t first_sent;  // its place in the mailbox
  } parts[MatmulStep::kMaxParts];
  Divisor chunks;
  int32_t chunk_columns, batch_tiles;
  // On Hopper, adjacent blocks may be twins, which have the same chunk and each stage half of it for both.
  int32_t twins;  // 1 if they are, else 0
  MatvecArea area;
  int32_t partial_size;
  Mailbox partials;  // [chunk]: sums as [tile][matrix of a gate][token][row], and then each token's squares
  ChosenExperts experts;

  SKERRY_DEVICE int grids_offset() const { return area.halves - grids.bytes; }
};

// An item is a token and up to eight query heads that share a kv head, for one part of their columns. A slot is one of
// an item's splits.
struct TokenAttention {
  static constexpr int kBlockHeads = 8;

  Attention a;
  Mailbox partials;  // [item][split][head][a part's columns + 4]: sums of values, the top score, the total weight and
                     // padding
  int32_t slots, max_splits, head_blocks;
  Divisor items;
  int32_t partial_heads, joined_heads, parts;
  int32_t piece_bytes[2];  // of one part of the keys, and of the values
  bool plain;
  bool only_lone;       // other kernels take the tokens of runs, and padding
  bool same_stretches;  // as in the chain's previous attention, which spares looking them up
};

// add_normed(x, weight, other) or, with no weight, glu(other, x). A block takes a token.
struct Rowwise {
  struct Rows {
    const float* data;
    int32_t stride;
  } x, weight, other;
  float* out;
  int32_t tokens, columns;
  float epsilon;
};

struct __align__(16) ChainStep {
  enum class Kind : int32_t { matvec, attention, rowwise, delta_net };

  Mailbox received, sent;
  int32_t time_index;       // of its step of the schedule, among the chain's
  int32_t finished_before;  // it starts once all blocks have finished this many steps
  Kind kind;
  union {
    Matvec matvec;
    TokenAttention attention;
    Rowwise rowwise;
    DeltaNet delta_net;
  };
};

struct Chain {
  const ChainStep* steps;
  uint32_t* arrivals;
  uint32_t* runs;        // so far
  uint64_t* step_times;  // or null
  int32_t count;
  int32_t twins;  // 1 if any step has them
  int32_t area_bytes, ring_bytes;
  int32_t prefetch_cycles;  // that memory takes to deliver a block its kPrefetchBytes
};

// The blocks take slots from the last on, and first splits come first. So a short context falls to the blocks that
// have the least of the next matvec, or none: they come to it late.
SKERRY_DEVICE int first_slot() { return gridDim.x - 1 - blockIdx.x; }

// A slot's positions. Those from `fresh` on are the batch's own, and not yet in the cache.
struct __align__(16) Stretch {
  int32_t token, kv_head, first_head, heads;
  int32_t position, page, sequence, fresh;
  int32_t start, begin, end;  // `start` is `begin` rounded down to a whole piece
  int32_t split, splits;      // none to do if split >= splits
  int32_t part;
  int32_t first_partial;  // of its item's splits
};

constexpr int kMaxSplits = 32;
constexpr int kPrefetchBytes = 9 << 10;
constexpr int kPiecesAhead = 8, kStepsAhead = 8;

// Shared memory holds this, then the area that the current step works in, then each worker's ring.
struct __align__(128) ChainShared {
  ChainStep steps[kStepsAhead];
  Barrier landed[kWorkers][kPiecesAhead];
  Barrier twin_ready, twin_staged;
  uint32_t twins_parity;  // of those two. A block with no tiles in a step does not use them
  Stretch stretch;
  Chosen chosen[RouteStep::kMaxUsed];  // by the latest routing, for the block's token
  float shares[RouteStep::kMaxUsed];
  volatile uint32_t consumed[kWorkers];  // each worker's RingCursor::mark
  volatile int32_t steps_described, steps_routed, steps_streamed, steps_under_way, steps_finished_here,
      steps_finished_everywhere;

  static SKERRY_DEVICE ChainShared& get() { return *reinterpret_cast<ChainShared*>(dynamic_shared); }
  static SKERRY_DEVICE const ChainStep& step(uint32_t index) { return get().steps[index % kStepsAhead]; }
  static SKERRY_DEVICE unsigned char* area() { return dynamic_shared + sizeof(ChainShared); }
  static SKERRY_DEVICE float* floats(int offset) { return reinterpret_cast<float*>(area() + offset); }
  static SKERRY_DEVICE unsigned char* ring(const Chain& chain, int worker) {
    return area() + chain.area_bytes + worker * chain.ring_bytes;
  }
};

// Spins until another warp of the block has raised a count.
SKERRY_DEVICE void wait_for_count(const volatile int32_t& count, int target) {
  while (count < target) {
  }
  asm volatile("" ::: "memory");
}

// The choices of the block's token, once the current step has made them.
SKERRY_DEVICE const Chosen* wait_for_choices(const ChosenExperts& experts) {
  ChainShared& shared = ChainShared::get();
  wait_for_count(shared.steps_routed, experts.steps_routed);
  return shared.chosen;
}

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

// What a worker carries from step to step.
class Worker {
 public:
  const int index;
  const uint32_t runs;

  SKERRY_DEVICE Worker(const Chain& chain, int worker) : index(worker), runs(__ldcg(chain.runs)), chain_(chain) {}

  // Waits until all workers have the step's input, and tells the streamer that the mail is through.
  SKERRY_DEVICE void get_under_way() const {
    sync_first<kWorkerThreads>();
    ChainShared::get().steps_under_way = ChainShared::get().steps_finished_here + 1;
  }

  SKERRY_DEVICE unsigned char* take(uint32_t bytes) {
    const RingCursor place = cursor_.placed(bytes, chain_.ring_bytes);
    cursor_ = place.after(bytes);
    RingCursor::barrier(index, place.pieces).wait(RingCursor::parity(place.pieces));
    return ChainShared::ring(chain_, index) + place.offset;
  }

  SKERRY_DEVICE void release() const {
    fence_async_shared();  // or the next copy into this place can overtake the reads of it
    __syncwarp();
    ChainShared::get().consumed[index] = cursor_.mark();
  }

 private:
  const Chain& chain_;
  RingCursor cursor_;
};

}  // namespace skerry::cuda
