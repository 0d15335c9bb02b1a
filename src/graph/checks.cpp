#include "graph/checks.h"

#include <algorithm>
#include <string>

#include "graph/node.h"

namespace skerry {
namespace {

using portable::kMaxElements;

std::string describe(const Shape& pattern) {
  std::string text;
  for (const int64_t size : pattern) {
    text += text.empty() ? "" : ", ";
    text += size == kAnySize ? "any" : std::to_string(size);
  }
  return text;
}

}  // namespace

void check_sizes(std::string_view op, const Shape& shape) {
  int64_t room = kMaxElements;
  for (const int64_t size : shape) {
    require(size >= 0, "{}: sizes cannot be negative, got {}", op, shape);
    room /= std::max<int64_t>(size, 1);
  }
  require(room > 0, "{}: a tensor has at most {} elements, got {}", op, kMaxElements, shape);
}

void check_present(std::string_view op, std::string_view role, const Tensor& tensor) {
  require(static_cast<bool>(tensor), "{}: {} is missing", op, role);
}

void check_values(std::string_view op, std::string_view role, const Tensor& tensor, Type type) {
  check_present(op, role, tensor);
  require(tensor.type() == type, "{}: {} must be {}, got {} {}", op, role, type, tensor.type(), tensor.shape());
  require(use_of(tensor) == Use::plain, "{}: {} cannot be a matmul or cache variable, got one of {}", op, role,
          tensor.shape());
}

void check_rows(std::string_view op, const Tensor& x, Type type) {
  check_values(op, "x", x, type);
  require(x.shape().rank() > 0, "{}: x must have an axis, got a scalar", op);
}

int check_axis(std::string_view op, const Shape& shape, int axis) {
  require(axis >= -shape.rank() && axis < shape.rank(), "{}: {} has no axis {}", op, shape, axis);
  return axis < 0 ? axis + shape.rank() : axis;
}

Shape broadcast_shapes(std::string_view op, const Shape& a, const Shape& b) {
  Shape result = a.rank() >= b.rank() ? a : b;
  for (int axis = -std::min(a.rank(), b.rank()); axis < 0; ++axis) {
    require(a[axis] == b[axis] || a[axis] == 1 || b[axis] == 1, "{}: cannot broadcast {} with {}", op, a, b);
    result[axis] = a[axis] == 1 ? b[axis] : a[axis];
  }
  return result;
}

void check_shape(std::string_view op, std::string_view role, const Tensor& tensor, const Shape& pattern) {
  check_present(op, role, tensor);
  const auto fits = [](int64_t size, int64_t wanted) { return wanted == kAnySize || size == wanted; };
  if (!std::ranges::equal(tensor.shape(), pattern, fits)) {
    fail("{}: {} must be [{}], got {}", op, role, describe(pattern), tensor.shape());
  }
}

void check_tensor(std::string_view op, std::string_view role, const Tensor& tensor, Type type, const Shape& pattern) {
  check_values(op, role, tensor, type);
  check_shape(op, role, tensor, pattern);
}

void check_matrix(std::string_view op, const Tensor& weights, const Shape& pattern) {
  check_shape(op, "weights", weights, pattern);
  require(use_of(weights) == Use::matmul && weights.type() != Type::I32,
          "{}: weights must be a Use::matmul variable in a weight format, got {} {}", op, weights.type(),
          weights.shape());
  require(weights.shape()[-1] > 0, "{}: weights must have a column, got {}", op, weights.shape());
}

}  // namespace skerry
