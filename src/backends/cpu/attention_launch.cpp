// Stores the new keys and values, then attends a tile of queries at a time. A query row is one head of one token, and a
// tile's rows share a key head. Where tiles are too few to occupy many threads, each is split over positions as well.
// The split follows the batch alone, so the result does not depend on the threads.
#include <fmt/format.h>

#include <algorithm>
#include <bit>
#include <cmath>
#include <vector>

#include "backends/cpu/launch.h"
#include "graph/cache_types.h"
#include "portable/cache.h"

namespace skerry::cpu {
namespace {

constexpr int kSplitTasks = 64, kSplitPositions = 512;

struct ThreadMemory {
  QueryTile tile;
  Attended attended;
};

template <class PagedStep>
const int32_t* pages_of(const PagedStep& step, const Frame& frame, int64_t token) {
  return frame.at<int32_t>(step.page_table) + frame.at<int32_t>(step.sequences)[token] * step.page_table.shape[1];
}

template <class PagedStep>
void check_pages(const PagedStep& step, const Frame& frame, int64_t token, int32_t first, int64_t last) {
  const Shape &table = step.page_table.shape, &cache = step.keys.shape;
  const int32_t sequence = frame.at<int32_t>(step.sequences)[token];
  require(sequence >= 0 && sequence < table[0] && last / cache[2] < table[1],
          "attention: position {} of sequence {} is outside the page table of {}", last, sequence, table);
  const int32_t* pages = pages_of(step, frame, token);
  for (const int32_t page : std::span(pages + first / cache[2], pages + last / cache[2] + 1)) {
    require(page >= 0 && page < cache[0], "attention: page {} is outside the cache of {}", page, cache);
  }
}

CachedRows rows_of(const Frame& frame, const Operand& cache, int64_t kv_head) {
  const auto row_bytes = static_cast<int>(byte_size(cache.type, cache.shape[3]));
  return {frame.at<std::byte>(cache) + kv_head * cache.shape[2] * row_bytes,
          static_cast<int>(std::ranges::find(kCacheTypes, cache.type) - kCacheTypes.begin()), row_bytes,
          cache.shape[1] * cache.shape[2] * row_bytes};
}

class Attention {
 public:
  explicit Attention(const AttentionStep& step)
      : step_(step),
        tokens_(step.q.shape[0]),
        kv_heads_(step.keys.shape[1]),
        group_(step.q.shape[1] / kv_heads_),
        page_size_(step.keys.shape[2]),
        size_(static_cast<int>(step.q.shape[2])),
        key_mixing_(step.key_mixing()),
        value_mixing_(step.value_mixing()),
        slopes_(step.q.shape[1]),
        tiles_(tokens_ * divide_up(group_, QueryTile::kMaxRows)) {
    const portable::AlibiSlopes alibi{step.q.shape[1], step.max_bias};
    for (int64_t i = 0; step.max_bias != 0 && i < alibi.heads; ++i) slopes_[i] = alibi.at<double>({{0, i, 0, 0}});
  }

  void operator()(const Frame& frame) {
    find_tiles(frame);
    if (step_.k) store_all(frame);

    // A head's tiles run together, for the cache's sake, and the last and longest first.
    const int64_t count = tile_count_ * kv_heads_;
    const auto tile = [&](int64_t i) { return tiles_[tile_count_ - 1 - i % tile_count_]; };
    auto* partials = reinterpret_cast<Attended*>(frame.shared);
    frame.for_each(count * splits_, [&](int64_t task, int thread) {
      auto& [queries, attended] = *frame.thread_memory<ThreadMemory>(thread);
      const int64_t i = task / splits_, head = i / tile_count_;
      load(frame, tile(i), head, task % splits_, queries);
      frame.kernels.attend(queries, splits_ > 1 ? partials[task] : attended);
      if (splits_ == 1) finish(frame, tile(i), head, {&attended, 1});
    });
    if (splits_ == 1) return;
    frame.for_each(count, [&](int64_t i, int) {
      finish(frame, tile(i), i / tile_count_, std::span(partials + i * splits_, splits_));
    });
  }

 private:
  // Row r is head r % group of token r / group.
  struct Tile {
    int64_t first_row;
    int rows;
  };

  int32_t position(const Frame& frame, int64_t token) const { return frame.at<int32_t>(step_.positions)[token]; }
  int32_t last_seen(const Frame& frame, int64_t token) const {
    return step_.horizons ? frame.at<int32_t>(step_.horizons)[token] : position(frame, token);
  }
  int32_t first_seen(int32_t position) const { return step_.window > 0 ? std::max(0, position - step_.window + 1) : 0; }

  void check_horizons(const Frame& frame, int64_t begin, int64_t end) const {
    for (int64_t token = begin; step_.horizons && token < end; ++token) {
      const int32_t least = std::max(position(frame, token), last_seen(frame, std::max(begin, token - 1)));
      const int32_t horizon = last_seen(frame, token), most = position(frame, end - 1);
      require(horizon >= least && horizon <= most, "attention: the horizon of position {} must be {} to {}, got {}",
              position(frame, token), least, most, horizon);
    }
  }

  // Cuts each sequence's tokens into tiles, and gives padding its zeros.
  void find_tiles(const Frame& frame) {
    const int32_t* sequences = frame.at<int32_t>(step_.sequences);
    int64_t longest = 0;
    tile_count_ = 0;
    for (int64_t token = 0, end = 0; token < tokens_; token = end) {
      const int32_t start = position(frame, token);
      end = token + 1;
      if (start < 0) {
        std::fill_n(out(frame, token * group_, 0), kv_heads_ * group_ * size_, 0.0f);
        continue;
      }
      while (end < tokens_ && sequences[end] == sequences[token] && position(frame, end) == start + end - token) ++end;
      check_pages(step_, frame, token, first_seen(start), start + end - token - 1);
      check_horizons(frame, token, end);
      longest = std::max<int64_t>(longest, start - first_seen(start));
      for (int64_t row = token * group_; row < end * group_; row += tiles_[tile_count_++].rows) {
        const int64_t limit = (step_.mask ? row / group_ + 1 : end) * group_;
        tiles_[tile_count_] = {row, static_cast<int>(std::min<int64_t>(QueryTile::kMaxRows, limit - row))};
      }
    }
    const int64_t tasks = std::max<int64_t>(1, tile_count_ * kv_heads_);
    splits_ = std::max<int64_t>(1, std::min(kSplitTasks / tasks, longest / kSplitPositions));
  }

  const float* head_of(const Frame& frame, const Operand& x, int64_t token, int64_t head) const {
    return frame.at(x) + token * x.strides[0] + head * size_;
  }

  float* out(const Frame& frame, int64_t row, int64_t kv_head) const {
    return frame.at(step_.out) + ((row / group_ * kv_heads_ + kv_head) * group_ + row % group_) * size_;
  }

  void copy_normed(const Frame& frame, const FusedNorm& norm, const float* x, float* out) const {
    if (norm.weight) return frame.normalise(norm, x, size_, out);
    std::copy_n(x, size_, out);
  }

  // Of a query or a key.
  void prepare(const Frame& frame, const FusedNorm& norm, int64_t token, const float* x, float* out) const {
    copy_normed(frame, norm, x, out);
    if (step_.rope_table) {
      const auto pairs = static_cast<int>(step_.rope_table.shape[1]);
      frame.kernels.rotate(step_.rope, frame.at(step_.rope_table) + token * pairs * 2, pairs, out);
    }
    portable::mix_groups(out, size_, key_mixing_);
  }

  void store(const Frame& frame, int64_t token, int64_t head) const {
    const int32_t at = position(frame, token), lanes = frame.kernels.lanes;
    if (at < 0) return;
    const int64_t slot =
        (pages_of(step_, frame, token)[at / page_size_] * kv_heads_ + head) * page_size_ + at % page_size_;
    const auto row = [&](const Operand& cache, int64_t i) {
      return frame.at<std::byte>(cache) + i * byte_size(cache.type, size_);
    };
    float key[QueryTile::kMaxSize], value[QueryTile::kMaxSize];
    copy_normed(frame, step_.v_norm, head_of(frame, step_.v, token, head), value);
    portable::mix_groups(value, size_, value_mixing_);
    frame.kernels.store_row(step_.values.type, value, size_, row(step_.values, slot));

    prepare(frame, step_.k_norm, token, head_of(frame, step_.k, token, head), key);
    frame.kernels.store_key(step_.keys.type, key, size_, row(step_.keys, slot - at % lanes), at % lanes);
  }

  // Neighbouring positions' keys share cache lines, so a thread takes a long block of tokens for one head.
  void store_all(const Frame& frame) const {
    constexpr int64_t kCost = 32;  // of an element that goes to a cache line of its own
    const int64_t block = std::min<int64_t>(tokens_, 256), blocks = divide_up(tokens_, block);
    frame.for_ranges(blocks * kv_heads_, kCost * size_ * block, [&](int64_t begin, int64_t end, int) {
      for (int64_t i = begin; i < end; ++i) {
        const int64_t first = i / kv_heads_ * block;
        for (int64_t token = first; token < std::min(tokens_, first + block); ++token)
          store(frame, token, i % kv_heads_);
      }
    });
  }

  void load(const Frame& frame, Tile tile, int64_t kv_head, int64_t split, QueryTile& queries) const {
    const int64_t first_token = tile.first_row / group_;
    queries.rows = tile.rows;
    queries.size = size_;
    queries.keys = rows_of(frame, step_.keys, kv_head);
    queries.values = rows_of(frame, step_.values, kv_head);
    queries.pages = pages_of(step_, frame, first_token);
    queries.page_shift = std::countr_zero(static_cast<uint64_t>(page_size_));
    queries.logit_cap = step_.logit_cap;
    queries.mask = step_.mask ? frame.at(step_.mask) + first_token * step_.mask.shape[1] : nullptr;
    queries.mask_shift = std::countr_zero(static_cast<uint32_t>(step_.mask_block));

    const int64_t begin = first_seen(position(frame, first_token)) & -kSplitPositions;
    const int64_t length = last_seen(frame, (tile.first_row + tile.rows - 1) / group_) + 1 - begin;
    const int64_t share = round_up(divide_up(length, splits_), 4 * kMaxLanes), low = begin + split * share;
    for (int r = 0; r < tile.rows; ++r) {
      const int64_t token = (tile.first_row + r) / group_, head = kv_head * group_ + (tile.first_row + r) % group_;
      queries.begin[r] = static_cast<int32_t>(std::max<int64_t>(first_seen(position(frame, token)), low));
      queries.end[r] = static_cast<int32_t>(std::min<int64_t>(last_seen(frame, token) + 1, low + share));
      queries.own[r] = position(frame, token);
      queries.slope[r] = slopes_[head];
      float* q = queries.q[r];
      prepare(frame, step_.q_norm, token, head_of(frame, step_.q, token, head), q);
      frame.kernels.map(portable::Scale{step_.scale * key_mixing_}, &q, size_, q);
    }
  }

  // Joins the splits in order, and divides.
  void finish(const Frame& frame, Tile tile, int64_t kv_head, std::span<Attended> splits) const {
    for (int r = 0; r < tile.rows; ++r) {
      const int64_t head = kv_head * group_ + (tile.first_row + r) % group_;
      const float sink = step_.sinks ? frame.at(step_.sinks)[head] : -INFINITY;
      float largest = sink;
      for (const Attended& split : splits) largest = std::max(largest, split.largest[r]);
      float total = std::exp(sink - largest);
      for (const Attended& split : splits) total += split.total[r] * std::exp(split.largest[r] - largest);
      float* result = out(frame, tile.first_row + r, kv_head);
      for (Attended& split : splits) {
        const portable::Scale share{total == 0 ? 0 : std::exp(split.largest[r] - largest) / total * value_mixing_};
        const float* const both[] = {split.values[r], result};
        const bool first = &split == splits.data();
        frame.kernels.map(share, both, size_, first ? result : split.values[r]);
        if (!first) frame.kernels.map(portable::Add{}, both, size_, result);
      }
      portable::mix_groups(result, size_, value_mixing_);
    }
  }

  AttentionStep step_;
  int64_t tokens_, kv_heads_, group_, page_size_;
  int size_, key_mixing_, value_mixing_;
  std::vector<float> slopes_;

  // Of the batch that is running.
  std::vector<Tile> tiles_;
  int64_t tile_count_ = 0, splits_ = 1;
};

// A task is a stretch of one token's blocks.
void score_blocks(const BlockScoresStep& step, const Frame& frame) {
  const int64_t tokens = step.q.shape[0], heads = step.q.shape[1], size = step.q.shape[2], blocks = step.out.shape[1];
  const int64_t share = divide_up(8 * kSplitPositions, step.block), tasks = divide_up(blocks, share);
  const int32_t* positions = frame.at<int32_t>(step.positions);
  for (int64_t token = 0; token < tokens; ++token) {
    if (positions[token] >= 0) check_pages(step, frame, token, 0, positions[token]);
  }
  frame.for_each(tokens * tasks, [&](int64_t task, int thread) {
    const int64_t token = task / tasks, begin = task % tasks * share, end = std::min(blocks, begin + share);
    const int64_t whole = std::max<int64_t>(0, positions[token] + 1) / step.block;
    float* scores = frame.at(step.out) + token * blocks;
    for (int64_t i = begin; i < end; ++i) scores[i] = i < whole ? 0 : i == whole ? INFINITY : -INFINITY;
    QueryTile& tile = *frame.thread_memory<QueryTile>(thread);
    for (int64_t head = 0; head < heads && begin < whole; head += QueryTile::kMaxRows) {
      tile.rows = static_cast<int>(std::min<int64_t>(heads - head, QueryTile::kMaxRows));
      tile.size = static_cast<int>(size);
      tile.keys = tile.values = rows_of(frame, step.keys, 0);
      tile.pages = pages_of(step, frame, token);
      tile.page_shift = std::countr_zero(static_cast<uint64_t>(step.keys.shape[2]));
      tile.mask = nullptr;
      tile.begin[0] = static_cast<int32_t>(begin * step.block);
      tile.end[0] = static_cast<int32_t>(std::min(end, whole) * step.block);
      for (int r = 0; r < tile.rows; ++r)
        std::copy_n(frame.at(step.q) + (token * heads + head + r) * size, size, tile.q[r]);
      frame.kernels.score_blocks(tile, step.block, scores);
    }
  });
}

}  // namespace

Launch make_launch(const BlockScoresStep& step, const Machine&) {
  return {[step](const Frame& frame) { score_blocks(step, frame); }, 0, sizeof(QueryTile)};
}

Launch make_launch(const AttentionStep& step, const Machine&) {
  return {Attention(step), kSplitTasks * sizeof(Attended), sizeof(ThreadMemory)};
}

}  // namespace skerry::cpu
