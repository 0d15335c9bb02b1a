// The ops that build a graph. Each checks its shapes and types at once, and throws an Error that names the op.
// Inputs may be any views: an op whose step needs a dense one adds the copy.
#pragma once

#include <initializer_list>

#include "graph/graph.h"
#include "graph/portable_op.h"

namespace skerry {

// Any op of src/portable. Map inputs broadcast as in NumPy.
Tensor map(const MapOp& op, std::initializer_list<Tensor> inputs);
Tensor index(const IndexOp& op, const Shape& shape, std::initializer_list<Tensor> inputs);
Tensor map_rows(const RowOp& op, const Tensor& x);

// Views. One size in reshape may be -1; it copies only if strides cannot express the result.
Tensor reshape(const Tensor& x, const Shape& shape);
Tensor slice(const Tensor& x, int axis, int64_t start, int64_t size);
Tensor permute(const Tensor& x, std::initializer_list<int> axes);
Tensor dense(const Tensor& x);

Tensor operator+(const Tensor& a, const Tensor& b);
Tensor operator*(const Tensor& a, const Tensor& b);
Tensor operator*(const Tensor& x, float factor);
Tensor silu(const Tensor& x);
Tensor gelu_tanh(const Tensor& x);

// Along the last axis, without weight or bias.
Tensor rms_norm(const Tensor& x, float epsilon);
Tensor layer_norm(const Tensor& x, float epsilon);

// table [rows, columns] in any weight format, indices I32 [count] -> [count, columns]
Tensor get_rows(const Tensor& table, const Tensor& indices);

// x [tokens, columns], weights [rows, columns] (a Use::matmul variable) -> [tokens, rows]
Tensor matmul(const Tensor& x, const Tensor& weights);

enum class RopePairs { adjacent, split_halves };

// positions I32 [tokens], frequencies [pairs] -> [tokens, pairs, 2]. One table serves all layers.
Tensor rope_table(const Tensor& positions, const Tensor& frequencies, float magnitude = 1);
// x [tokens, heads, size]
Tensor rope(const Tensor& x, const Tensor& table, RopePairs pairs);

// Where a ragged batch of tokens lies in a paged cache. AttentionStep has the shapes and the contract.
struct PagedBatch {
  Tensor positions, sequences, page_table;
  bool single_tokens = false;
};

struct PagedCache {
  Tensor keys, values;
};

struct AttentionOptions {
  float scale = 1;
  int32_t window = 0;
};

// q [tokens, heads, size], k and v [tokens, kv heads, size] -> [tokens, heads, size]. It also stores k and v.
Tensor attention(const Tensor& q, const Tensor& k, const Tensor& v, const PagedCache& cache, const PagedBatch& batch,
                 const AttentionOptions& options);

// One token for each row of logits. SampleStep has the shapes.
Tensor sample(const Tensor& logits, const Tensor& options, const Tensor& adjustments);

}  // namespace skerry
