#include <bit>

#include "graph/checks.h"
#include "graph/node.h"

namespace skerry {
namespace {

constexpr std::string_view kOp = "attention";

void check_cache(std::string_view role, const Tensor& cache, const Shape& pattern) {
  check_shape(kOp, role, cache, pattern);
  require(use_of(cache) == Use::cache && cache.type() == Type::F16,
          "attention: {} must be an f16 Use::cache variable, got {} {}", role, cache.type(), cache.shape());
  const int64_t pages = cache.shape()[0], page_size = cache.shape()[2];
  require(pages > 0, "attention: {} must have a page, got {}", role, cache.shape());
  require(page_size >= 16 && std::has_single_bit(static_cast<uint64_t>(page_size)),
          "attention: the page size must be a power of two, at least 16, got {}", page_size);
}

Tensor with_dense_heads(const Tensor& x) { return has_dense_heads(x) ? x : map(portable::Copy{}, {x}); }

}  // namespace

Tensor attention(const Tensor& q, const Tensor& k, const Tensor& v, const PagedCache& cache, const PagedBatch& batch,
                 const AttentionOptions& options, const Tensor& /*sinks*/) {
  check_tensor(kOp, "q", q, Type::F32, {kAnySize, kAnySize, kAnySize});
  const int64_t tokens = q.shape()[0], heads = q.shape()[1], size = q.shape()[2];
  require(size > 0 && size % 8 == 0 && size <= 256,
          "attention: the head size must be a multiple of 8, up to 256, got {}", size);
  check_tensor(kOp, "k", k, Type::F32, {tokens, kAnySize, size});
  check_tensor(kOp, "v", v, Type::F32, k.shape());
  const int64_t kv_heads = k.shape()[1];
  require(heads > 0 && kv_heads > 0 && heads % kv_heads == 0,
          "attention: q's heads must be a multiple of k's, got {} and {}", heads, kv_heads);

  check_cache("the key cache", cache.keys, {kAnySize, kv_heads, kAnySize, size});
  check_cache("the value cache", cache.values, cache.keys.shape());
  check_tensor(kOp, "positions", batch.positions, Type::I32, {tokens});
  check_tensor(kOp, "sequences", batch.sequences, Type::I32, {tokens});
  check_tensor(kOp, "the page table", batch.page_table, Type::I32, {kAnySize, kAnySize});
  require(options.window >= 0, "attention: the window cannot be negative, got {}", options.window);

  return q.graph().add({Node::Attention{options, batch.single_tokens},
                        {with_dense_heads(q), with_dense_heads(k), with_dense_heads(v), cache.keys, cache.values,
                         dense(batch.positions), dense(batch.sequences), dense(batch.page_table)},
                        Type::F32,
                        q.shape()});
}

}  // namespace skerry
