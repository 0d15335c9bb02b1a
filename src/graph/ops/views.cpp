#include <algorithm>
#include <optional>

#include "graph/checks.h"
#include "graph/node.h"

namespace skerry {
namespace {

void check_viewable(std::string_view op, const Tensor& x) {
  check_present(op, "x", x);
  require(info(x.type()).block_weights == 1, "{}: x cannot be in a block format, got {} {}", op, x.type(), x.shape());
  check_values(op, "x", x, x.type());
}

// Kernels may compare strides with dense ones, so those of a dense view do not keep oddities in axes of size 1.
Tensor view(const Tensor& x, const Shape& shape, const Strides& strides, int64_t offset) {
  const Tensor strided(x.graph(), x.node(), x.type(), shape, strides, offset);
  return is_dense(strided) ? Tensor(x.graph(), x.node(), x.type(), shape, dense_strides(shape), offset) : strided;
}

Shape resolve_sizes(const Shape& from, const Shape& wanted) {
  Shape shape = wanted;
  const int unknown = static_cast<int>(std::ranges::find(wanted, -1) - wanted.begin());
  if (unknown < shape.rank()) shape[unknown] = 1;
  check_sizes("reshape", shape);
  if (unknown < shape.rank() && shape.elements() > 0) shape[unknown] = from.elements() / shape.elements();
  require(shape.elements() == from.elements(), "reshape: cannot make {} from {}", wanted, from);
  return shape;
}

// From the last axis on, each new axis takes its size out of a run of evenly spaced elements of x.
std::optional<Strides> reshaped_strides(const Tensor& x, const Shape& shape) {
  if (is_dense(x)) return dense_strides(shape);
  Strides strides = shape;
  int64_t run = 1, step = 1;
  for (int axis = shape.rank() - 1, source = x.shape().rank() - 1; axis >= 0; --axis) {
    for (; run % shape[axis] != 0; --source) {
      if (x.shape()[source] == 1) continue;
      if (run == 1) step = x.strides()[source];
      if (x.strides()[source] != step * run) return std::nullopt;
      run *= x.shape()[source];
    }
    strides[axis] = step;
    step *= shape[axis];
    run /= shape[axis];
  }
  return strides;
}

}  // namespace

Tensor reshape(const Tensor& x, const Shape& shape) {
  check_viewable("reshape", x);
  const Shape sizes = resolve_sizes(x.shape(), shape);
  const std::optional<Strides> strides = reshaped_strides(x, sizes);
  return strides ? view(x, sizes, *strides, x.offset()) : view(dense(x), sizes, dense_strides(sizes), 0);
}

Tensor slice(const Tensor& x, int axis, int64_t start, int64_t size) {
  check_viewable("slice", x);
  axis = check_axis("slice", x.shape(), axis);
  require(start >= 0 && size >= 0 && size <= x.shape()[axis] - start,
          "slice: {} elements from {} on do not fit in axis {} of {}", size, start, axis, x.shape());
  Shape shape = x.shape();
  shape[axis] = size;
  return view(x, shape, x.strides(), x.offset() + start * x.strides()[axis]);
}

Tensor permute(const Tensor& x, const std::vector<int>& axes) {
  check_viewable("permute", x);
  require(std::ssize(axes) == x.shape().rank(), "permute: {} needs {} axes, got {}", x.shape(), x.shape().rank(),
          axes.size());
  Shape shape = x.shape();
  Strides strides = x.strides();
  bool taken[portable::kMaxRank] = {};
  for (int axis = 0; axis < shape.rank(); ++axis) {
    const int source = check_axis("permute", x.shape(), axes[axis]);
    require(!taken[source], "permute: axis {} of {} is named twice", source, x.shape());
    taken[source] = true;
    shape[axis] = x.shape()[source];
    strides[axis] = x.strides()[source];
  }
  return view(x, shape, strides, x.offset());
}

Tensor broadcast(const Tensor& x, const Shape& shape) {
  check_viewable("broadcast", x);
  check_sizes("broadcast", shape);
  require(broadcast_shapes("broadcast", x.shape(), shape) == shape, "broadcast: cannot make {} from {}", shape,
          x.shape());
  Strides strides = shape;
  for (int axis = -shape.rank(); axis < 0; ++axis) {
    strides[axis] = axis >= -x.shape().rank() && x.shape()[axis] == shape[axis] ? x.strides()[axis] : 0;
  }
  return view(x, shape, strides, x.offset());
}

Tensor dense(const Tensor& x) {
  check_present("dense", "x", x);
  return is_dense(x) ? x : cast(x, x.type());
}

}  // namespace skerry
