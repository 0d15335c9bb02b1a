#pragma once

#include <memory>
#include <string_view>
#include <variant>
#include <vector>

#include "graph/ops.h"

namespace skerry {

// One recorded op. Its result is dense, and its inputs are views of earlier nodes.
struct Node {
  struct Input {};
  struct GetRows {};  // table, indices
  struct Matmul {};   // x, weights
  struct Experts {};  // x, weights, choices
  // q, k and v (with new tokens), keys, values, positions, sequences, page table; then any horizons, mask and sinks
  struct Attention : AttentionOptions {
    bool single_tokens = false, has_new_tokens = true, has_horizons = false, has_mask = false, has_sinks = false;
  };
  struct BlockScores {  // q, keys, positions, sequences, page table
    int32_t block;
  };
  // x, decay, beta, taps, rates, decay bias, norm, history, state, positions, sequences, slots; then any gate
  struct DeltaNet {
    float epsilon;
    bool single_tokens;
  };
  struct Sample {};  // logits, options, adjustments
  struct Exchange {
    Collective kind;
    Communicator* communicator;
  };
  using Op =
      std::variant<Input, std::shared_ptr<Variable>, MapOp, MoveOp, IndexOp, RowOp, ScanOp, CastOp, CumsumOp, SortOp,
                   ProductOp, GetRows, Matmul, Experts, Attention, BlockScores, DeltaNet, Sample, Exchange>;

  Op op;
  std::vector<Tensor> inputs;
  Type type = Type::F32;
  Shape shape;
  bool is_output = false;

  template <class Kind>
  bool is() const {
    return std::holds_alternative<Kind>(op);
  }
  bool is_leaf() const { return is<Input>() || is<std::shared_ptr<Variable>>(); }

  // The portable op, if it is this one: node.portable_op<MapOp, portable::Add>().
  template <class Family, class PortableOp>
  const PortableOp* portable_op() const {
    return std::get_if<PortableOp>(std::get_if<Family>(&op));
  }
};

const Node& node_of(const Tensor& tensor);

// How the variable behind a tensor is used. Any other tensor is plain.
Use use_of(const Tensor& tensor);

// The elements lie in order, with no gaps.
bool is_dense(const Tensor& tensor);

// It is all of its node's result, at most reshaped.
bool is_whole(const Tensor& tensor);

// [tokens, heads, size], laid out as AttentionStep takes it.
bool has_dense_heads(const Tensor& tensor);

}  // namespace skerry
