// The warp that streams a block's weights. Lane w fills worker w's ring.
//
// It keeps only a little in flight: enough to saturate memory, and no more, since the workers' own loads and the
// barrier's traffic would queue behind the rest.
#pragma once

#include "backends/cuda/chain/problem.cuh"

namespace skerry::cuda {

class Streamer {
 public:
  SKERRY_DEVICE explicit Streamer(const Chain& chain) : chain_(chain) {}

  // It also brings each step's description into shared memory, so that the workers never wait for global memory.
  SKERRY_DEVICE void run() {
    ChainShared& shared = ChainShared::get();
    uint4 description = read_description(0);
    for (int index = 0; index < chain_.count; ++index) {
      ChainStep& step = shared.steps[index % kStepsAhead];
      while (index - shared.steps_finished >= kStepsAhead) {
      }
      if (lane_ < kDescriptionVectors) reinterpret_cast<uint4*>(&step)[lane_] = description;
      __syncwarp();
      __threadfence_block();
      if (lane_ == 0) shared.steps_described = index + 1;
      description = read_description(min(index + 1, chain_.count - 1));
      if (!step.is_attention) stream(step.matvec);
    }
    if constexpr (!kHasBulkCopy) commit_copies(), wait_for_copies<0>();
  }

 private:
  static constexpr int kDescriptionVectors = sizeof(ChainStep) / sizeof(uint4);
  static_assert(kDescriptionVectors <= kWarpSize);

  SKERRY_DEVICE uint4 read_description(int index) const {
    return __ldg(reinterpret_cast<const uint4*>(chain_.steps + index) + min(lane_, kDescriptionVectors - 1));
  }

  // Between them, the blocks bring a small vector into L2.
  SKERRY_DEVICE void prefetch(const float* vector, int size) const {
    const int at = (lane_ * gridDim.x + blockIdx.x) * 16;
    if (vector != nullptr && at < size) prefetch_to_l2(vector + at);
  }

  SKERRY_DEVICE void stream(const Matvec& m) {
    prefetch(m.input.norm_weight, m.input.columns);
    Batches batches(m);
    for (Batch batch{}; batches.next(m, batch);) {
      const Share share(batch, lane_);
      const int unit_bytes = m.units[batch.part].bytes;
      for (int chunk = 0; chunk < batch.tile_units; chunk += batch.chunk_units) {
        const auto range = [&](int which) {
          const Segment segment = share.segment(batch, which, chunk);
          const PackedMatrix& matrix = part_of(m, batch, segment.units > 0 ? segment.row : 0).weights;
          const size_t tile = batch.first_tile + segment.row - (segment.row >= batch.tiles ? batch.tiles : 0);
          return Range{matrix.data + tile * matrix.tile_bytes + (chunk + segment.first_unit) * unit_bytes,
                       segment.units * unit_bytes};
        };
        send(range(0), range(1), unit_bytes * m.units[batch.part].per_piece);
      }
    }
  }

  struct Range {
    const unsigned char* data;
    int bytes;
  };

  SKERRY_DEVICE void send(Range current, Range next, int piece_bytes) {
    const int worker = min(lane_, kWorkers - 1);
    while (true) {
      if (current.bytes == 0) current = next, next.bytes = 0;
      if (!__any_sync(kAllLanes, current.bytes > 0)) return;

      const int bytes = min(current.bytes, piece_bytes);
      const RingCursor place = cursor_.placed(bytes, chain_.ring_bytes);
      const uint32_t consumed = ChainShared::get().consumed[worker], waiting = (cursor_.pieces - consumed) & 15;
      const bool fits = place.lap_start + place.offset + bytes - (consumed & ~15) <= chain_.ring_bytes;
      const uint32_t earlier = cursor_.pieces - chain_.pieces_in_flight;
      const bool landed = RingCursor::barrier(worker, earlier).passed(RingCursor::parity(earlier));
      const bool ready = bytes > 0 && landed && (waiting == 0 || (waiting < kPiecesAhead && fits));
      copy(ready, ChainShared::ring(chain_, worker) + place.offset, current.data, bytes);
      if (ready) {
        cursor_ = place.after(bytes);
        current = {current.data + bytes, current.bytes - bytes};
      }
    }
  }

  SKERRY_DEVICE void copy(bool ready, unsigned char* to, const unsigned char* from, int bytes) const {
    if constexpr (kHasBulkCopy) {
      if (!ready) return;
      Barrier& landed = RingCursor::barrier(lane_, cursor_.pieces);
      landed.arrive_expecting(bytes);
      landed.copy_bulk<true>(to, from, bytes);
    } else {
      for (uint32_t lanes = __ballot_sync(kAllLanes, ready); lanes != 0; lanes &= lanes - 1) {
        const int worker = __ffs(lanes) - 1;
        const auto of_worker = [&](auto value) { return __shfl_sync(kAllLanes, value, worker); };
        unsigned char* target = dynamic_shared + of_worker(static_cast<int>(to - dynamic_shared));
        const auto* source = reinterpret_cast<const unsigned char*>(of_worker(reinterpret_cast<uint64_t>(from)));
        const int size = of_worker(bytes);
        const uint32_t piece = of_worker(cursor_.pieces);
        for (int i = lane_ * 16; i < size; i += kWarpSize * 16) copy_16_async(target + i, source + i);
        RingCursor::barrier(worker, piece).arrive_after_copies();
      }
    }
  }

  const Chain& chain_;
  const int lane_ = lane_index();
  RingCursor cursor_;
};

}  // namespace skerry::cuda
