#include <algorithm>
#include <bit>
#include <cmath>

#include "graph/cache_types.h"
#include "graph/checks.h"
#include "graph/node.h"

namespace skerry {
namespace {

constexpr std::string_view kOp = "attention";

void check_cache(std::string_view role, const Tensor& cache, const Shape& pattern) {
  check_shape(kOp, role, cache, pattern);
  require(use_of(cache) == Use::cache, "attention: {} must be a Use::cache variable, got {} {}", role, cache.type(),
          cache.shape());
  const int64_t pages = cache.shape()[0], page_size = cache.shape()[2];
  require(pages > 0, "attention: {} must have a page, got {}", role, cache.shape());
  require(page_size >= 16 && std::has_single_bit(static_cast<uint64_t>(page_size)),
          "attention: the page size must be a power of two, at least 16, got {}", page_size);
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
                 const AttentionOptions& options, const Tensor& sinks) {
  check_tensor(kOp, "q", q, Type::F32, {kAnySize, kAnySize, kAnySize});
  const int64_t tokens = q.shape()[0], heads = q.shape()[1], size = q.shape()[2];
  require(size > 0 && size % 8 == 0 && size <= 512,
          "attention: the head size must be a multiple of 8, up to 512, got {}", size);
  const bool stores = k || v;
  if (stores) {
    check_tensor(kOp, "k", k, Type::F32, {tokens, kAnySize, size});
    check_tensor(kOp, "v", v, Type::F32, k.shape());
  }
  check_cache("the key cache", cache.keys, {kAnySize, stores ? k.shape()[1] : kAnySize, kAnySize, size});
  check_cache("the value cache", cache.values, cache.keys.shape());
  check_cache_types(cache.keys.type(), cache.values.type(), size);
  const int64_t kv_heads = cache.keys.shape()[1];
  require(heads > 0 && kv_heads > 0 && heads % kv_heads == 0,
          "attention: q's heads must be a multiple of k's, got {} and {}", heads, kv_heads);

  check_tensor(kOp, "positions", batch.positions, Type::I32, {tokens});
  check_tensor(kOp, "sequences", batch.sequences, Type::I32, {tokens});
  check_tensor(kOp, "the page table", batch.page_table, Type::I32, {kAnySize, kAnySize});
  if (batch.horizons) check_tensor(kOp, "horizons", batch.horizons, Type::I32, {tokens});
  if (sinks) check_tensor(kOp, "sinks", sinks, Type::F32, {heads});
  check_options(options);

  std::vector<Tensor> inputs{with_dense_heads(q)};
  if (stores) inputs.insert(inputs.end(), {with_dense_heads(k), with_dense_heads(v)});
  inputs.insert(inputs.end(), {cache.keys, cache.values});
  for (const Tensor& x : {batch.positions, batch.sequences, batch.page_table, batch.horizons, sinks}) {
    if (x) inputs.push_back(dense(x));
  }
  const Node::Attention op{options, batch.single_tokens, stores, static_cast<bool>(batch.horizons),
                           static_cast<bool>(sinks)};
  return q.graph().add({op, std::move(inputs), Type::F32, q.shape()});
}

}  // namespace skerry
