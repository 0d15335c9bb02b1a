// The elementwise work after a product that its step can take in.
#pragma once

#include <optional>

#include "plan/draft.h"

namespace skerry {

// The pending node that is the only reader of a result, or null.
const Node* only_reader(const Draft& draft, int id);

// The tensor is all of this node's result, in this shape.
bool is_result(const Tensor& tensor, int id, const Shape& shape);

// A map node that is the only reader of a result, and reads it as it is.
struct Follower {
  int id;
  const MapOp& op;
  bool reads_first;
  Tensor other;  // its second input, if it has two
};

std::optional<Follower> any_follower(const Draft& draft, int id, const Shape& shape);

template <class... Ops>
std::optional<Follower> follower(const Draft& draft, int id, const Shape& shape) {
  const std::optional<Follower> found = any_follower(draft, id, shape);
  return found && (std::holds_alternative<Ops>(found->op) || ...) ? found : std::nullopt;
}

// The sum of a result and a dense tensor of its shape.
std::optional<Follower> residual_after(const Draft& draft, int id, const Shape& shape);

// activation(a) * b, written as one op or as two, where nothing else reads a or b.
struct Gate {
  MapOp op;         // Swiglu, GegluTanh or SwigluClamped
  int first, last;  // its nodes
  int up;           // the node of b
};

std::optional<Gate> gate_after(const Draft& draft, int id);

}  // namespace skerry
