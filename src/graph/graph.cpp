#include "graph/graph.h"

#include "graph/checks.h"
#include "graph/node.h"

namespace skerry {

Graph::Graph() = default;
Graph::~Graph() = default;

Tensor Graph::input(Type type, const Shape& shape) {
  require(type == Type::F32 || type == Type::I32, "input: the type must be f32 or i32, got {}", type);
  check_sizes("input", shape);
  return add({Node::Input{}, {}, type, shape});
}

Tensor Graph::variable(std::shared_ptr<Variable> variable) {
  require(variable != nullptr, "variable: got a null pointer");
  const Type type = variable->type;
  const Shape shape = variable->shape;
  check_sizes(variable->name, shape);
  const int64_t block = info(type).block_weights;
  require((shape.rank() == 0 ? 1 : shape[-1]) % block == 0, "{}: the last size of {} must be a multiple of {} for {}",
          variable->name, shape, block, type);
  return add({std::move(variable), {}, type, shape});
}

Tensor Graph::output(const Tensor& value) {
  check_present("output", "the value", value);
  require(&value.graph() == this, "output: the value belongs to another graph");
  const bool computed_whole = is_whole(value) && !node_of(value).is_leaf();
  if (!computed_whole) check_values("output", "an input, a variable or a part of a result", value, value.type());
  const Tensor result = computed_whole ? value : cast(value, value.type());
  nodes_[result.node()].is_output = true;
  return result;
}

Tensor Graph::add(Node node) {
  for (const Tensor& input : node.inputs) {
    require(&input.graph() == this, "an op's inputs must belong to one graph, and {} does not", input.shape());
  }
  check_sizes("an op's result", node.shape);
  const Tensor result(*this, static_cast<int>(nodes_.size()), node.type, node.shape, dense_strides(node.shape), 0);
  nodes_.push_back(std::move(node));
  return result;
}

}  // namespace skerry
