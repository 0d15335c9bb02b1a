#include "models/indexer.h"

#include <bit>

namespace skerry {

Indexer::Indexer(ModelReader& reader, int64_t layer, int64_t width)
    : size_(reader.size("attention.indexer.key_length")),
      block_(static_cast<int32_t>(reader.layer_size("attention.compress_ratios", layer))),
      picked_(reader.size("attention.indexer.top_k") / block_) {
  const int64_t rotated = reader.size("rope.dimension_count", reader.size("attention.key_length"));
  require(size_ % 8 == 0 && size_ >= rotated && size_ <= 512,
          "{} should be a multiple of 8 from the {} rotated elements up to 512, but is {}",
          reader.full_key("attention.indexer.key_length"), rotated, size_);
  require(std::has_single_bit(static_cast<uint32_t>(block_)) && picked_ > 0,
          "{} should hold powers of two within the indexer's budget, but has {}",
          reader.full_key("attention.compress_ratios"), block_);
  const std::string name = layer_prefix(layer) + "indexer.";
  q_.emplace(reader, name + "q_proj", reader.size("attention.indexer.head_count") * size_, width);
  k_.emplace(reader, name + "k_proj", size_, width);
  q_norm_.emplace(reader, name + "q_norm", size_);
  k_norm_.emplace(reader, name + "k_norm", size_);
  state_ = reader.add_state(AttentionState{.heads = 1, .head_size = size_, .always_f16 = true});
}

// The cache's values are the projections, so attention with a scale of 0 gives their mean. Its key at each position is
// then that of a block which would end there.
BlockMask Indexer::operator()(const Batch& batch, const Tensor& x, const Rotary& rotary, const Tensor& angles) const {
  const PagedCache& cache = std::get<AttentionCache>(batch.states[state_]).pages;
  if (batch.paged.page_table.shape()[1] * cache.keys.shape()[2] / block_ <= picked_) return {};
  const Shape in_heads{x.shape()[0], -1, size_};
  const Tensor queries = reshape((*q_)(batch, x), in_heads), own = reshape((*k_)(batch, x), in_heads);
  const Tensor pooled = attention(own, own, own, cache, batch.paged, {.scale = 0, .window = block_});

  Batch at_start = batch;
  at_start.paged.positions = cast(cast(batch.paged.positions, Type::F32) + static_cast<float>(1 - block_), Type::I32);
  const Tensor key = rope((*k_norm_)(batch, pooled), rotary.table(at_start), RopePairs::split_halves);
  attention(own, key, own, cache, batch.paged, {.scale = 0, .window = 1});

  const Tensor q = rope((*q_norm_)(batch, queries), angles, RopePairs::split_halves);
  return {best_blocks(block_scores(q, cache.keys, batch.paged, block_), picked_ + 1), block_};
}

}  // namespace skerry
