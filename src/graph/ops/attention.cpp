#include <algorithm>
#include <bit>
#include <cmath>

#include "base/math.h"
#include "graph/cache_types.h"
#include "graph/checks.h"
#include "graph/node.h"

namespace skerry {
namespace {

constexpr std::string_view kOp = "attention";

void check_cache(std::string_view op, std::string_view role, const Tensor& cache, const Shape& pattern) {
  check_shape(op, role, cache, pattern);
  require(use_of(cache) == Use::cache, "{}: {} must be a Use::cache variable, got {} {}", op, role, cache.type(),
          cache.shape());
  const int64_t pages = cache.shape()[0], page_size = cache.shape()[2];
  require(pages > 0, "{}: {} must have a page, got {}", op, role, cache.shape());
  require(page_size >= 16 && std::has_single_bit(static_cast<uint64_t>(page_size)),
          "{}: the page size must be a power of two, at least 16, got {}", op, page_size);
}

void check_queries(std::string_view op, const Tensor& q, const PagedBatch& batch) {
  check_tensor(op, "q", q, Type::F32, {kAnySize, kAnySize, kAnySize});
  const int64_t tokens = q.shape()[0], size = q.shape()[2];
  require(size > 0 && size % 8 == 0 && size <= 512, "{}: the head size must be a multiple of 8, up to 512, got {}", op,
          size);
  check_tensor(op, "positions", batch.positions, Type::I32, {tokens});
  check_tensor(op, "sequences", batch.sequences, Type::I32, {tokens});
  check_tensor(op, "the page table", batch.page_table, Type::I32, {kAnySize, kAnySize});
}

void check_block(std::string_view op, int32_t block) {
  require(block > 0 && std::has_single_bit(static_cast<uint32_t>(block)),
          "{}: the size of a block must be a power of two, got {}", op, block);
}

int64_t positions_of(const PagedBatch& batch, const Tensor& cache) {
  return batch.page_table.shape()[1] * cache.shape()[2];
}

void check_options(const AttentionOptions& options) {
  require(options.window >= 0, "attention: the window cannot be negative, got {}", options.window);
  for (const auto& [name, value] :
       {std::pair("scale", options.scale), {"logit_cap", options.logit_cap}, {"max_bias", options.max_bias}}) {
    require(value >= 0 && std::isfinite(value), "attention: {} must be finite and not negative, got {}", name, value);
  }
}

Tensor with_dense_heads(const Tensor& x) { return has_dense_heads(x) ? x : map(portable::Copy{}, {x}); }

}  // namespace

Type cache_type_named(std::string_view name) {
  const auto* found = std::ranges::find(kCacheTypes, name, [](Type type) { return format_as(type); });
  require(found != kCacheTypes.end(), "a cache must be f16, bf16, q8_0 or q4_0, got {}", name);
  return *found;
}

void check_cache_types(Type keys, Type values, int64_t head_size) {
  for (const Type type : {keys, values}) {
    cache_type_named(format_as(type));
    require(head_size % info(type).block_weights == 0, "a {} cache needs a head size that is a multiple of {}, got {}",
            type, info(type).block_weights, head_size);
  }
  require((keys == Type::BF16) == (values == Type::BF16),
          "a cache's keys and values must both be bf16 or neither, got {} and {}", keys, values);
}

Tensor attention(const Tensor& q, const Tensor& k, const Tensor& v, const PagedCache& cache, const PagedBatch& batch,
                 const AttentionOptions& options, const Tensor& sinks, const Tensor& mask) {
  check_queries(kOp, q, batch);
  const int64_t tokens = q.shape()[0], heads = q.shape()[1], size = q.shape()[2];
  const bool stores = k || v;
  if (stores) {
    check_tensor(kOp, "k", k, Type::F32, {tokens, kAnySize, size});
    check_tensor(kOp, "v", v, Type::F32, k.shape());
  }
  check_cache(kOp, "the key cache", cache.keys, {kAnySize, stores ? k.shape()[1] : kAnySize, kAnySize, size});
  check_cache(kOp, "the value cache", cache.values, cache.keys.shape());
  check_cache_types(cache.keys.type(), cache.values.type(), size);
  const int64_t kv_heads = cache.keys.shape()[1];
  require(heads > 0 && kv_heads > 0 && heads % kv_heads == 0,
          "attention: q's heads must be a multiple of k's, got {} and {}", heads, kv_heads);

  if (batch.horizons) check_tensor(kOp, "horizons", batch.horizons, Type::I32, {tokens});
  if (sinks) check_tensor(kOp, "sinks", sinks, Type::F32, {heads});
  check_options(options);
  check_block(kOp, options.mask_block);
  if (mask) {
    check_tensor(kOp, "the mask", mask, Type::F32, {tokens, kAnySize});
    require(mask.shape()[1] >= divide_up(positions_of(batch, cache.keys), options.mask_block),
            "attention: the mask must cover the page table's {} positions, got {} blocks of {}",
            positions_of(batch, cache.keys), mask.shape()[1], options.mask_block);
  }

  std::vector<Tensor> inputs{with_dense_heads(q)};
  if (stores) inputs.insert(inputs.end(), {with_dense_heads(k), with_dense_heads(v)});
  inputs.insert(inputs.end(), {cache.keys, cache.values});
  for (const Tensor& x : {batch.positions, batch.sequences, batch.page_table, batch.horizons, mask, sinks}) {
    if (x) inputs.push_back(dense(x));
  }
  const Node::Attention op{options,
                           batch.single_tokens,
                           stores,
                           static_cast<bool>(batch.horizons),
                           static_cast<bool>(mask),
                           static_cast<bool>(sinks)};
  return q.graph().add({op, std::move(inputs), Type::F32, q.shape()});
}

Tensor block_scores(const Tensor& q, const Tensor& keys, const PagedBatch& batch, int32_t block) {
  constexpr std::string_view kScores = "block_scores";
  check_queries(kScores, q, batch);
  check_cache(kScores, "the key cache", keys, {kAnySize, 1, kAnySize, q.shape()[2]});
  require(keys.type() == Type::F16, "block_scores: the key cache must be f16, got {}", keys.type());
  check_block(kScores, block);
  return q.graph().add({Node::BlockScores{block},
                        {dense(q), keys, dense(batch.positions), dense(batch.sequences), dense(batch.page_table)},
                        Type::F32,
                        {q.shape()[0], positions_of(batch, keys) / block + 1}});
}

Tensor best_blocks(const Tensor& scores, int64_t count) {
  check_tensor("best_blocks", "the scores", scores, Type::F32, {kAnySize, kAnySize});
  const int64_t blocks = scores.shape()[1];
  require(count > 0 && count <= blocks, "best_blocks: the count must be from 1 to {}, got {}", blocks, count);
  const Tensor last = slice(top_k(scores, count), 1, count - 1, 1), least = take(scores, last);
  const Tensor wins_a_tie = less(arange(scores.graph(), blocks, -1), cast(last, Type::F32));
  return select(equal(scores, least), wins_a_tie, less(least, scores));
}

}  // namespace skerry
