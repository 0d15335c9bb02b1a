// The warp that streams a block's weights and cached positions. Lane w fills worker w's ring.
//
// While the workers wait for mail it keeps one piece in flight for each, since the mail would queue behind more. Once
// they are under way it keeps two, which memory needs for its full speed. It keeps four of newly chosen experts, which
// start from nothing, and one where the workers load the heads of one slot after another.
#pragma once

#include <utility>

#include "backends/cuda/chain/delta_net.cuh"
#include "backends/cuda/chain/shares.cuh"

namespace skerry::cuda {

template <bool kRich, bool kMayHaveTwins>
class Streamer {
 public:
  SKERRY_DEVICE explicit Streamer(const Chain& chain) : chain_(chain) {}

  SKERRY_DEVICE void run() {
    for (; step_ < chain_.count; ++step_) {
      wait_for_count(ChainShared::get().steps_described, step_ + 1);
      const ChainStep& step = ChainShared::step(step_);
      if (step.kind == ChainStep::Kind::attention) {
        stream(step.attention);
      } else if (kRich && step.kind != ChainStep::Kind::matvec) {
        if (step.kind == ChainStep::Kind::delta_net) prefetch_heads(step.delta_net);
      } else if (kRich && step.matvec.experts.kind != ChosenExperts::Kind::none) {
        stream_experts(step);
      } else {
        stream(step.matvec);
      }
      __syncwarp();
      ChainShared::get().steps_streamed = step_ + 1;
    }
    finish_copies();
  }

 private:
  struct Range {
    const unsigned char* data;
    int bytes;
  };

  SKERRY_DEVICE void stream(const Matvec& m) {
    for (Batches<false, kMayHaveTwins> batches(m); batches.any();) {
      const Batch batch = batches.next(m);
      const Share share(batch, worker_);
      const int unit_bytes = m.parts[batch.part].unit_bytes;
      const auto range = [&](const Segment& segment) {
        const PackedMatrix& matrix = m.outputs.parts[batch.part_of(min(segment.row, batch.rows - 1))].weights;
        return Range{matrix.tile(batch.tile_of(segment.row)) + (batch.first_unit + segment.first_unit) * unit_bytes,
                     serves_ ? segment.units * unit_bytes : 0};
      };
      Range second = range(share.second());
      send(range(share.first), unit_bytes * m.parts[batch.part].piece_units, 2,
           [&] { return std::exchange(second, Range{}); });
    }
  }

  SKERRY_DEVICE void route(const ChainStep& step) const {
    const ChosenExperts& e = step.matvec.experts;
    const int token = static_cast<int>(blockIdx.x) / e.token_blocks;
    if (token >= e.route.tokens) return;
    ChainShared& shared = ChainShared::get();
    follow_previous_kernel();
    Receiver receiver(step.received, __ldcg(chain_.runs));
    // The workers are then done with the last choices, and the mailbox holds nothing older than its last use.
    wait_for_count(shared.steps_finished_here, step_);
    if (step.received.values == nullptr) wait_for_count(shared.steps_finished_everywhere, step.finished_before);
    e.route.choose(token, shared.chosen, [&](auto& logits) {
#pragma unroll
      for (float& logit : logits) logit = receiver.open(logit);
      return !receiver.must_retry();
    });
    shared.steps_routed = step_ + 1;
  }

  // A segment is cut where it passes from one expert to the next.
  SKERRY_DEVICE void stream_experts(const ChainStep& step) {
    const Matvec& m = step.matvec;
    const ChosenExperts& e = m.experts;
    const bool mixed = e.kind == ChosenExperts::Kind::mixed;
    const int unit_bytes = m.parts[0].unit_bytes;
    Batches<true, false> batches(m);
    for (bool first = true; first || batches.any(); first = false) {
      // Memory stands idle from the logits to the first copy, so all that needs no choice is worked out before them.
      Batch batch{};
      Segment rest{}, second{};
      if (batches.any()) {
        batch = batches.next(m);
        const Share share(batch, worker_);
        if (serves_) rest = share.first, second = share.second();
      }
      if (first) route(step);
      send({}, unit_bytes * m.parts[0].piece_units, mixed ? 2 : 4, [&]() -> Range {
        if (rest.units == 0) rest = std::exchange(second, Segment{});
        if (rest.units == 0) return {};
        int tile = batch.tile_of(rest.row) - batch.token * e.token_tiles, unit = batch.first_unit + rest.first_unit;
        const int choice = (mixed ? unit : tile) / e.extent, passed = choice * e.extent.value;
        tile += ChainShared::get().chosen[choice].expert * e.expert_tiles - (mixed ? 0 : passed);
        unit -= mixed ? passed : 0;
        const int units = mixed ? min(rest.units, e.extent.value - unit) : rest.units;
        rest.first_unit += units, rest.units -= units;
        return {m.outputs.parts[batch.part_of(rest.row)].weights.tile(tile) + unit * unit_bytes, units * unit_bytes};
      });
    }
  }

  SKERRY_DEVICE void stream(const TokenAttention& p) {
    follow_previous_kernel();
    const Attention& a = p.a;
    const int piece = piece_positions(padded_head_size(a.size)), key_bytes = p.piece_bytes[0],
              value_bytes = p.piece_bytes[1];
    for (int slot = first_slot(); slot < p.slots; slot += gridDim.x) {
      if (!p.same_stretches) {
        stretch_ = stretch_of(p, slot);
        first_page_ = page_if_wanted(a, stretch_.start + worker_ * piece);
      }
      int position = stretch_.start + worker_ * piece, page = first_page_;
      const unsigned char *keys = nullptr, *values = nullptr;
      int left = 0;  // pieces of these positions
      send({}, max(key_bytes, value_bytes), p.slots > gridDim.x ? 1 : 2, [&]() -> Range {
        if (left > 0) return --left > 0 ? Range{keys + key_bytes, key_bytes} : Range{values, value_bytes};
        if (!serves_ || position >= stretch_.end) return {};
        keys = a.group_of(0, page, stretch_.kv_head, position);
        values = a.group_of(1, page, stretch_.kv_head, position) + stretch_.part * value_bytes;
        left = p.parts;
        position += kWorkers * piece;
        page = page_if_wanted(a, position);
        return {keys, key_bytes};
      });
    }
  }

  SKERRY_DEVICE int page_if_wanted(const Attention& a, int position) const {
    return position < stretch_.end ? a.page_of(stretch_.sequence, position) : 0;
  }

  // Sends each lane's range in pieces, and then those that `next` gives it, until that gives an empty one.
  template <class Next>
  SKERRY_DEVICE void send(Range range, int piece_bytes, int in_flight, Next next) {
    constexpr int kSmallPiece = 2000;
    int prefetched = 0;  // bytes of the range
    uint32_t last_fetch = clock(), turn = 0;
    while (true) {
      if (range.bytes == 0) range = next(), prefetched = 0;
      const bool no_mail = ChainShared::get().steps_under_way > step_;
      const uint32_t earlier = cursor_.pieces - max(no_mail ? in_flight : 1, piece_bytes < kSmallPiece ? 2 : 1);
      const bool landed = RingCursor::barrier(worker_, earlier).passed(RingCursor::parity(earlier));
      if (!__any_sync(kAllLanes, range.bytes > 0)) return;

      const int bytes = min(range.bytes, piece_bytes);
      const RingCursor place = cursor_.placed(bytes, chain_.ring_bytes);
      const uint32_t consumed = ChainShared::get().consumed[worker_], waiting = (cursor_.pieces - consumed) & 15;
      const bool fits = place.lap_start + place.offset + bytes - (consumed & ~15) <= chain_.ring_bytes;
      const bool ready = bytes > 0 && landed && (waiting == 0 || (waiting < kPiecesAhead && fits));
      copy(ready, ChainShared::ring(chain_, worker_) + place.offset, range.data, bytes);
      const bool fetches = ready && prefetched == 0;
      if (ready) {
        cursor_ = place.after(bytes);
        range = {range.data + bytes, range.bytes - bytes};
        prefetched = max(0, prefetched - bytes);
      }

      // While the rings are full, L2 serves as more of them: the lanes take turns to fetch, at memory's own pace.
      if constexpr (kHasBulkCopy) {
        const uint32_t now = clock();
        if (__any_sync(kAllLanes, fetches)) last_fetch = now;
        if (now - last_fetch <= chain_.prefetch_cycles) continue;
        const int more = lane_index() == turn ? min(kPrefetchBytes, range.bytes - prefetched) : 0;
        if (more > 0) prefetch_bulk_to_l2(range.data + prefetched, more, l2_policy(true));
        prefetched += more;
        turn = turn + 1 == kWorkers ? 0 : turn + 1;
        last_fetch = now;
      }
    }
  }

  SKERRY_DEVICE void copy(bool ready, unsigned char* to, const unsigned char* from, int bytes) const {
    if constexpr (kHasBulkCopy) {
      if (!ready) return;
      Barrier& landed = RingCursor::barrier(worker_, cursor_.pieces);
      landed.arrive_expecting(bytes);
      landed.copy_bulk(to, from, bytes, l2_policy(true));
    } else {
      for (uint32_t lanes = __ballot_sync(kAllLanes, ready); lanes != 0; lanes &= lanes - 1) {
        const int worker = __ffs(lanes) - 1;
        const auto of_worker = [&](auto value) { return __shfl_sync(kAllLanes, value, worker); };
        unsigned char* target = dynamic_shared + of_worker(static_cast<int>(to - dynamic_shared));
        const auto* source = reinterpret_cast<const unsigned char*>(of_worker(reinterpret_cast<uint64_t>(from)));
        Barrier& landed = RingCursor::barrier(worker, of_worker(cursor_.pieces));
        copy_together<kWarpSize>(target, source, of_worker(bytes), lane_index());
        landed.arrive_after_copies();
      }
    }
  }

  const Chain& chain_;
  const int worker_ = min(lane_index(), kWorkers - 1);
  const bool serves_ = lane_index() < kWorkers;
  int step_ = 0;
  RingCursor cursor_;
  Stretch stretch_{};
  int first_page_ = 0;
};

}  // namespace skerry::cuda
