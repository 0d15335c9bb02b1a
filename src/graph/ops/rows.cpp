// The ops that work along the last axis.
#include <cmath>
#include <optional>

#include "graph/checks.h"
#include "graph/node.h"

namespace skerry {
namespace {

// With no count, it gives all the indices.
Tensor sort(std::string_view op, const Tensor& x, Order order, std::optional<int64_t> count) {
  check_rows(op, x, x.type() == Type::I32 ? Type::I32 : Type::F32);
  Shape shape = x.shape();
  require(shape[-1] <= INT32_MAX, "{}: an i32 cannot index rows of {}", op, shape[-1]);
  shape[-1] = count.value_or(shape[-1]);
  require(shape[-1] >= 0 && shape[-1] <= x.shape()[-1], "{}: cannot pick {} from rows of {}", op, shape[-1],
          x.shape()[-1]);
  return x.graph().add({SortOp{order == Order::descending}, {dense(x)}, Type::I32, shape});
}

}  // namespace

Tensor sum(const Tensor& x) { return map_rows(portable::Sum{0}, x); }
Tensor mean(const Tensor& x) { return map_rows(portable::Sum{1}, x); }

Tensor cumsum(const Tensor& x) {
  check_rows("cumsum", x);
  return x.graph().add({CumsumOp{}, {dense(x)}, Type::F32, x.shape()});
}

Tensor argsort(const Tensor& x, Order order) { return sort("argsort", x, order, {}); }
Tensor top_k(const Tensor& x, int64_t count) { return sort("top_k", x, Order::descending, count); }
Tensor argmax(const Tensor& x) { return sort("argmax", x, Order::descending, 1); }

Tensor rms_norm(const Tensor& x, float epsilon) { return map_rows(portable::RmsNorm{epsilon}, x); }
Tensor layer_norm(const Tensor& x, float epsilon) { return map_rows(portable::LayerNorm{epsilon}, x); }
Tensor l2_norm(const Tensor& x, float epsilon) { return map_rows(portable::L2Norm{epsilon}, x); }

Tensor add_normed(const Tensor& x, const Tensor& weight, const Tensor& residual, float epsilon) {
  return map_rows(portable::AddNormed{epsilon}, x, {weight, residual});
}

Tensor group_norm(const Tensor& x, int64_t groups, float epsilon) {
  check_values("group_norm", "x", x);
  const Shape& shape = x.shape();
  check_axis("group_norm", shape, 1);
  require(groups > 0 && shape[1] % groups == 0, "group_norm: cannot cut {} channels into {} groups", shape[1], groups);
  return reshape(layer_norm(reshape(x, {shape[0], groups, -1}), epsilon), shape);
}

Tensor softmax(const Tensor& x, const SoftmaxOptions& options) {
  check_rows("softmax", x);
  const auto& [scale, mask, max_bias, sinks] = options;
  require(max_bias == 0 || mask, "softmax: ALiBi needs a mask that holds the distances");
  if (scale == 1 && !mask && !sinks) return map_rows(portable::Softmax{}, x);

  Graph& graph = x.graph();
  const int64_t heads = max_bias != 0 || sinks ? x.shape()[check_axis("softmax", x.shape(), -3)] : 1;
  if (sinks) check_tensor("softmax", "sinks", sinks, Type::F32, {heads});
  return map_rows(portable::MaskedSoftmax{scale}, x,
                  {mask ? mask : fill(graph, {}, 0),
                   max_bias != 0 ? index(graph, portable::AlibiSlopes{heads, max_bias}) : fill(graph, {}, 1),
                   sinks ? reshape(sinks, {heads, 1, 1}) : fill(graph, {}, -INFINITY)});
}

}  // namespace skerry
