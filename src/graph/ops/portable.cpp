// The three families of portable ops, and the named ops that are one of them.
#include <algorithm>

#include "graph/checks.h"
#include "graph/node.h"

namespace skerry {
namespace {

template <class Family>
void check_count(const Family& op, std::initializer_list<Tensor> inputs) {
  require(std::ssize(inputs) == input_count(op), "{}: expected {} inputs, got {}", op_name(op), input_count(op),
          inputs.size());
}

Shape broadcast(std::string_view op, const Shape& a, const Shape& b) {
  Shape result = a.rank() >= b.rank() ? a : b;
  for (int axis = -std::min(a.rank(), b.rank()); axis < 0; ++axis) {
    require(a[axis] == b[axis] || a[axis] == 1 || b[axis] == 1, "{}: cannot broadcast {} with {}", op, a, b);
    result[axis] = a[axis] == 1 ? b[axis] : a[axis];
  }
  return result;
}

}  // namespace

Tensor map(const MapOp& op, std::initializer_list<Tensor> inputs) {
  check_count(op, inputs);
  Shape shape;
  for (const Tensor& input : inputs) {
    check_values(op_name(op), "an input", input);
    shape = broadcast(op_name(op), shape, input.shape());
  }
  return inputs.begin()->graph().add({op, inputs, Type::F32, shape});
}

Tensor index(const IndexOp& op, const Shape& shape, std::initializer_list<Tensor> inputs) {
  check_count(op, inputs);
  check_sizes(op_name(op), shape);
  for (const Tensor& input : inputs) {
    check_values(op_name(op), "an input", input, input.type() == Type::I32 ? Type::I32 : Type::F32);
  }
  return inputs.begin()->graph().add({op, inputs, Type::F32, shape});
}

Tensor map_rows(const RowOp& op, const Tensor& x) {
  check_values(op_name(op), "x", x);
  require(x.shape().rank() > 0, "{}: x must have an axis, got a scalar", op_name(op));
  return x.graph().add({op, {dense(x)}, Type::F32, x.shape()});
}

Tensor operator+(const Tensor& a, const Tensor& b) { return map(portable::Add{}, {a, b}); }
Tensor operator*(const Tensor& a, const Tensor& b) { return map(portable::Multiply{}, {a, b}); }
Tensor operator*(const Tensor& x, float factor) { return map(portable::Scale{factor}, {x}); }
Tensor silu(const Tensor& x) { return map(portable::Silu{}, {x}); }
Tensor gelu_tanh(const Tensor& x) { return map(portable::GeluTanh{}, {x}); }

Tensor rms_norm(const Tensor& x, float epsilon) { return map_rows(portable::RmsNorm{epsilon}, x); }
Tensor layer_norm(const Tensor& x, float epsilon) { return map_rows(portable::LayerNorm{epsilon}, x); }

Tensor rope_table(const Tensor& positions, const Tensor& frequencies, float magnitude) {
  check_tensor("rope_table", "positions", positions, Type::I32, {kAnySize});
  check_tensor("rope_table", "frequencies", frequencies, Type::F32, {kAnySize});
  const Shape shape{positions.shape()[0], frequencies.shape()[0], 2};
  return index(portable::RopeTable{magnitude}, shape, {positions, frequencies});
}

Tensor rope(const Tensor& x, const Tensor& table, RopePairs pairs) {
  check_tensor("rope", "x", x, Type::F32, {kAnySize, kAnySize, kAnySize});
  check_tensor("rope", "the table", table, Type::F32, {x.shape()[0], kAnySize, 2});
  require(2 * table.shape()[1] <= x.shape()[2], "rope: {} pairs do not fit in heads of size {}", table.shape()[1],
          x.shape()[2]);
  return index(portable::Rope{pairs == RopePairs::split_halves ? 1 : 0}, x.shape(), {x, table});
}

}  // namespace skerry
