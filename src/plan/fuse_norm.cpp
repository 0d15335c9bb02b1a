#include "plan/fuse_norm.h"

#include <algorithm>

namespace skerry {
namespace {

// A norm of a strided view starts with a dense copy, which a step that takes the view does not need.
Tensor before_copy(Draft& draft, const Tensor& x, bool (*step_takes)(const Tensor&)) {
  const Node& copy = node_of(x);
  if (copy.portable_op<MapOp, portable::Copy>() == nullptr || !is_whole(x) || !draft.can_absorb(x.node())) return x;
  if (copy.inputs[0].shape() != x.shape() || !step_takes(copy.inputs[0])) return x;
  draft.cover(x.node());
  return copy.inputs[0];
}

}  // namespace

FusedNorm absorb_norm(Draft& draft, Tensor& x, size_t reads, bool (*step_takes)(const Tensor&)) {
  const Node& product = node_of(x);
  if (product.portable_op<MapOp, portable::Multiply>() == nullptr) return {};
  if (!is_whole(x) || !draft.can_absorb(x.node(), reads)) return {};

  const int64_t width = x.shape()[-1];
  const auto has_width = [&](const Shape& shape) { return shape.rank() > 0 && shape[-1] == width; };
  for (const int side : {0, 1}) {
    const Tensor &normed = product.inputs[side], &weight = product.inputs[1 - side];
    const Node& norm = node_of(normed);
    const auto* op = norm.portable_op<RowOp, portable::RmsNorm>();
    if (op == nullptr || !is_whole(normed) || !draft.can_absorb(normed.node())) continue;
    if (!has_width(norm.shape) || !has_width(normed.shape())) continue;
    if (!has_width(weight.shape()) || weight.shape().elements() != width || !is_dense(weight)) continue;
    Tensor source = reshape(norm.inputs[0], x.shape());
    if (!step_takes(source)) continue;
    source = before_copy(draft, source, step_takes);

    draft.cover(x.node());
    draft.cover(normed.node());
    x = source;
    return {draft.operand(reshape(weight, {width})), op->epsilon};
  }
  return {};
}

FusedNorm absorb_shared_norm(Draft& draft, Tensor& x, const Fusions& fusions) {
  const std::span<const int> readers = draft.readers(x.node());
  const bool all_absorb = std::ranges::all_of(readers, [&](int id) {
    const Node& reader = draft.node(id);
    const bool fuses = (reader.is<Node::Matmul>() && fusions.matmul) || (reader.is<Node::Experts>() && fusions.experts);
    return fuses && reader.inputs[0] == x;
  });
  return all_absorb && x.shape().rank() == 2 ? absorb_norm(draft, x, readers.size(), is_dense) : FusedNorm{};
}

}  // namespace skerry
