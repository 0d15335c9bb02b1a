#include "plan/followers.h"

namespace skerry {

const Node* only_reader(const Draft& draft, int id) {
  return draft.can_absorb(id) && draft.is_pending(draft.readers(id)[0]) ? &draft.node(draft.readers(id)[0]) : nullptr;
}

bool is_result(const Tensor& tensor, int id, const Shape& shape) {
  return tensor.node() == id && is_whole(tensor) && tensor.shape() == shape;
}

std::optional<Follower> any_follower(const Draft& draft, int id, const Shape& shape) {
  const Node* node = only_reader(draft, id);
  if (node == nullptr || !node->is<MapOp>() || node->shape != shape) return std::nullopt;
  const Tensor &front = node->inputs.front(), &back = node->inputs.back();
  const bool reads_first = front.node() == id;
  if (!is_result(reads_first ? front : back, id, shape)) return std::nullopt;
  return Follower{draft.readers(id)[0], std::get<MapOp>(node->op), reads_first, reads_first ? back : front};
}

std::optional<Follower> residual_after(const Draft& draft, int id, const Shape& shape) {
  const auto add = follower<portable::Add>(draft, id, shape);
  return add && add->other.shape() == shape && is_dense(add->other) ? add : std::nullopt;
}

std::optional<Gate> gate_after(const Draft& draft, int id) {
  using namespace portable;
  const Shape& shape = draft.node(id).shape;
  const auto gate = [&](const MapOp& op, int first, const Follower& last) -> std::optional<Gate> {
    const int up = last.other.node();
    if (draft.node(up).shape != shape || !any_follower(draft, up, shape)) return std::nullopt;
    return Gate{op, first, last.id, up};
  };
  if (const auto both = follower<Swiglu, GegluTanh, SwigluClamped>(draft, id, shape)) {
    return both->reads_first ? gate(both->op, both->id, *both) : std::nullopt;
  }
  const auto activation = follower<Silu, GeluTanh>(draft, id, shape);
  const auto product = activation ? follower<Multiply>(draft, activation->id, shape) : std::nullopt;
  if (!product) return std::nullopt;
  return gate(std::holds_alternative<Silu>(activation->op) ? MapOp(Swiglu{}) : GegluTanh{}, activation->id, *product);
}

}  // namespace skerry
