// Finds the compositions of graph/ops/experts.cpp again.
#include <algorithm>

#include "plan/followers.h"
#include "plan/fuse_norm.h"
#include "plan/passes.h"

namespace skerry {
namespace {

// An expert matmul, with its bias if it has one.
struct Part {
  int first, last;
  int bias_rows = -1;  // the node that looks the bias up
};

bool is_pending_experts(const Draft& draft, int id) {
  return draft.is_pending(id) && draft.node(id).is<Node::Experts>();
}

Part find_part(const Draft& draft, int id) {
  const Node& node = draft.node(id);
  const auto add = residual_after(draft, id, node.shape);
  if (!add || !is_whole(add->other) || !draft.can_absorb(add->other.node())) return {id, id};
  const Node& rows = node_of(add->other);
  if (!rows.is<Node::GetRows>()) return {id, id};
  const Tensor &table = rows.inputs[0], &weights = node.inputs[1], &choices = node.inputs[2];
  const bool is_bias = table.type() == Type::F32 && use_of(table) == Use::plain &&
                       table.shape() == Shape{weights.shape()[0], weights.shape()[1]} &&
                       rows.inputs[1] == reshape(choices, {node.shape.rows()});
  return is_bias ? Part{id, add->id, add->other.node()} : Part{id, id};
}

void take_part(Draft& draft, const Part& part, ExpertsStep& step) {
  step.parts.push_back({draft.operand(draft.node(part.first).inputs[1]), {}});
  draft.cover(part.first);
  if (part.bias_rows < 0) return;
  step.parts.back().bias = draft.operand(draft.node(part.bias_rows).inputs[0]);
  draft.cover(part.bias_rows);
  draft.cover(part.last);
}

// The step stands at the last node that it covers, since nothing else reads the ones before.
void place(Draft& draft, const Fusions& fusions, int first, int last, ExpertsStep step) {
  const Node& node = draft.node(first);
  Tensor x = node.inputs[0];
  step.norm = absorb_shared_norm(draft, x, fusions);
  step.x = draft.operand(x);
  step.choices = draft.operand(node.inputs[2]);
  step.out = draft.result(last);
  step.out.shape = step.shares ? Shape{node.shape[0], node.shape[2]} : node.shape;
  step.out.strides = dense_strides(step.out.shape);
  draft.cover(last);
  draft.place(last, std::move(step));
}

void fuse_gated_pair(Draft& draft, const Fusions& fusions, int id) {
  const Part first = find_part(draft, id);
  const std::optional<Gate> gate = gate_after(draft, first.last);
  if (!gate) return;
  const std::vector<Tensor>& own = draft.node(id).inputs;
  for (const int sibling : draft.readers(own[0].node())) {
    if (!is_pending_experts(draft, sibling)) continue;
    const std::vector<Tensor>& other = draft.node(sibling).inputs;
    const Part second = find_part(draft, sibling);
    if (second.last != gate->up || other[0] != own[0] || other[2] != own[2]) continue;
    if (other[1].type() != own[1].type() || other[1].shape() != own[1].shape()) continue;

    ExpertsStep step{.gate = gate->op};
    for (const Part& part : {first, second}) take_part(draft, part, step);
    draft.cover(gate->first);
    return place(draft, fusions, id, gate->last, std::move(step));
  }
}

void fuse_single(Draft& draft, const Fusions& fusions, int id) {
  const Part part = find_part(draft, id);
  ExpertsStep step;
  take_part(draft, part, step);

  int last = part.last;
  const Shape& shape = draft.node(id).shape;
  const Node* mix = only_reader(draft, last);
  if (mix != nullptr && mix->is<ProductOp>() && is_result(mix->inputs[1], last, shape) &&
      mix->inputs[0].shape() == Shape{shape[0], 1, shape[1]} && is_dense(mix->inputs[0])) {
    step.shares = draft.operand(reshape(mix->inputs[0], {shape[0], shape[1]}));
    last = draft.readers(last)[0];
    if (const auto add = residual_after(draft, last, {shape[0], shape[2]})) {
      step.residual = draft.operand(add->other);
      draft.cover(last);
      last = add->id;
    }
  }
  place(draft, fusions, id, last, std::move(step));
}

// The node takes these choices from something, and has one reader.
bool takes_choices(const Draft& draft, int id, int choices) {
  const Node& node = draft.node(id);
  return node.portable_op<MoveOp, portable::Take>() != nullptr && only_reader(draft, id) != nullptr &&
         is_result(node.inputs[1], choices, draft.node(choices).shape);
}

// Gives the node that holds the scaled shares, or else the plain ones.
int absorb_scales(Draft& draft, int choices, int shares, RouteStep& step) {
  const auto product = follower<portable::Multiply>(draft, shares, step.choices.shape);
  if (!product) return shares;
  const int taken = product->other.node();
  if (!takes_choices(draft, taken, choices) || !is_result(product->other, taken, step.choices.shape)) return shares;
  const Tensor &all = draft.node(taken).inputs[0], row = slice(all, 0, 0, 1);
  const bool ready = all.node() < choices || node_of(all).is_leaf();
  if (!ready || all.shape() != step.logits.shape || !is_dense(row) || all != broadcast(row, all.shape())) return shares;

  step.scales = draft.operand(reshape(row, {-1}));
  draft.cover(taken);
  draft.cover(product->id);
  return product->id;
}

void fuse_route(Draft& draft, int id) {
  const Tensor& logits = draft.node(id).inputs[0];
  const Shape& shape = draft.node(id).shape;
  if (shape.rank() != 2 || shape[1] > RouteStep::kMaxUsed || logits.shape()[1] > RouteStep::kMaxExperts) return;
  for (const int chosen : draft.readers(id)) {
    if (!takes_choices(draft, chosen, id) || draft.node(chosen).inputs[0] != logits) continue;
    const int shares = draft.readers(chosen)[0];
    const Node& softmax = draft.node(shares);
    if (softmax.portable_op<RowOp, portable::Softmax>() == nullptr) continue;
    if (!is_result(softmax.inputs[0], chosen, shape)) continue;

    RouteStep step{.logits = draft.operand(logits), .choices = draft.result(id)};
    step.shares = draft.result(absorb_scales(draft, id, shares, step));
    for (const int covered : {id, chosen, shares}) draft.cover(covered);
    return draft.place(id, std::move(step));
  }
}

}  // namespace

void fuse_routing(Draft& draft) {
  for (int id = 0; id < draft.size(); ++id) {
    const auto* sort = std::get_if<SortOp>(&draft.node(id).op);
    if (sort != nullptr && sort->descending && draft.is_pending(id)) fuse_route(draft, id);
  }
}

void fuse_experts(Draft& draft, const Fusions& fusions) {
  for (const auto fuse : {fuse_gated_pair, fuse_single}) {
    for (int id = 0; id < draft.size(); ++id) {
      if (is_pending_experts(draft, id)) fuse(draft, fusions, id);
    }
  }
}

}  // namespace skerry
