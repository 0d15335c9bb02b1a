#include "graph/node.h"

namespace skerry {

const Node& node_of(const Tensor& tensor) { return tensor.graph().nodes()[tensor.node()]; }

Use use_of(const Tensor& tensor) {
  const auto* variable = std::get_if<std::shared_ptr<Variable>>(&node_of(tensor).op);
  return variable == nullptr ? Use::plain : (*variable)->use;
}

bool is_dense(const Tensor& tensor) {
  const Strides dense = dense_strides(tensor.shape());
  for (int axis = 0; axis < dense.rank(); ++axis) {
    if (tensor.shape()[axis] > 1 && tensor.strides()[axis] != dense[axis]) return tensor.shape().elements() == 0;
  }
  return true;
}

bool is_whole(const Tensor& tensor) {
  return tensor.offset() == 0 && tensor.shape().elements() == node_of(tensor).shape.elements() && is_dense(tensor);
}

bool has_dense_heads(const Tensor& tensor) {
  const Strides& strides = tensor.strides();
  return strides[2] == 1 && strides[1] == tensor.shape()[2] && strides[0] % 4 == 0 && tensor.offset() % 4 == 0;
}

}  // namespace skerry
