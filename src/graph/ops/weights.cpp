// The ops that read a matrix in any weight format.
#include "graph/checks.h"
#include "graph/node.h"

namespace skerry {

Tensor get_rows(const Tensor& table, const Tensor& indices) {
  check_shape("get_rows", "the table", table, {kAnySize, kAnySize});
  require(table.type() != Type::I32 && !is_mutable(use_of(table)),
          "get_rows: the table must hold weights or values, got {} {}", table.type(), table.shape());
  check_tensor("get_rows", "indices", indices, Type::I32, {kAnySize});
  const Shape shape{indices.shape()[0], table.shape()[1]};
  return table.graph().add({Node::GetRows{}, {dense(table), dense(indices)}, Type::F32, shape});
}

Tensor matmul(const Tensor& x, const Tensor& weights) {
  check_matrix("matmul", weights, {kAnySize, kAnySize});
  check_tensor("matmul", "x", x, Type::F32, {kAnySize, weights.shape()[1]});
  return x.graph().add({Node::Matmul{}, {dense(x), weights}, Type::F32, {x.shape()[0], weights.shape()[0]}});
}

}  // namespace skerry
