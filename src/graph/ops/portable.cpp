// The five families of portable ops.
#include <algorithm>

#include "graph/node.h"
#include "graph/shape_rule.h"

namespace skerry {
namespace {

template <class Family>
void check_count(const Family& op, size_t count) {
  require(std::cmp_equal(count, input_count(op)), "{}: expected {} inputs, got {}", op_name(op), input_count(op),
          count);
}

// The op's rule may settle its fields.
template <class Family>
Shape apply_rule(Family& op, const std::vector<Tensor>& inputs) {
  check_count(op, inputs.size());
  for (const Tensor& input : inputs) {
    check_values(op_name(op), "an input", input, input.type() == Type::I32 ? Type::I32 : Type::F32);
  }
  const ShapeRule rule(op_name(op), inputs);
  return rule.sizes(std::visit([&](auto& one) -> Shape { return one.shape(rule); }, op));
}

}  // namespace

Tensor map(const MapOp& op, const std::vector<Tensor>& inputs) {
  check_count(op, inputs.size());
  Shape shape;
  for (const Tensor& input : inputs) {
    check_values(op_name(op), "an input", input);
    shape = broadcast_shapes(op_name(op), shape, input.shape());
  }
  return inputs[0].graph().add({op, inputs, Type::F32, shape});
}

Tensor rearrange(MoveOp op, const std::vector<Tensor>& inputs) {
  const Shape shape = apply_rule(op, inputs);
  return inputs[0].graph().add({op, inputs, inputs[0].type(), shape});
}

Tensor index(const IndexOp& op, const std::vector<Tensor>& inputs) {
  require(!inputs.empty(), "{}: expected inputs or a graph", op_name(op));
  check_present(op_name(op), "an input", inputs[0]);
  return index(inputs[0].graph(), op, inputs);
}

Tensor index(Graph& graph, IndexOp op, const std::vector<Tensor>& inputs) {
  const Shape shape = apply_rule(op, inputs);
  return graph.add({op, inputs, Type::F32, shape});
}

Tensor map_rows(const RowOp& op, const Tensor& x, const std::vector<Tensor>& others) {
  check_count(op, others.size() + 1);
  check_rows(op_name(op), x);
  std::vector<Tensor> inputs{dense(x)};
  for (const Tensor& other : others) {
    check_values(op_name(op), "an input", other);
    require(broadcast_shapes(op_name(op), x.shape(), other.shape()) == x.shape(), "{}: cannot broadcast {} to {}",
            op_name(op), other.shape(), x.shape());
    inputs.push_back(broadcast(other, x.shape()));
  }
  Shape shape = x.shape();
  if (std::visit([]<class Op>(const Op&) { return Op::kReduces; }, op)) shape[-1] = 1;
  return x.graph().add({op, std::move(inputs), Type::F32, shape});
}

Scanned scan(ScanOp op, std::vector<Tensor> inputs, const Tensor& state) {
  const Shape state_shape = apply_rule(op, inputs), shape = inputs[0].shape();
  ShapeRule(op_name(op), {}).within("the state's last size", state_shape[-1], 1, portable::kMaxStateSize);
  check_tensor(op_name(op), "the state", state, Type::F32, state_shape);
  inputs.push_back(state);
  for (Tensor& input : inputs) {
    if (input.shape()[-1] > 1 && input.strides()[-1] != 1) input = dense(input);
  }
  const int64_t outputs = shape.elements(), states = state_shape.elements();
  const Tensor both = state.graph().add({op, std::move(inputs), Type::F32, {outputs + states}});
  return {reshape(slice(both, 0, 0, outputs), shape), reshape(slice(both, 0, outputs, states), state_shape)};
}

}  // namespace skerry
