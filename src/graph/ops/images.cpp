// Convolutions, pooling and upscaling. A signal is an image of one row.
#include "graph/node.h"
#include "graph/shape_rule.h"

namespace skerry {
namespace {

portable::Window window(int64_t size, const Sliding& sliding) {
  return {size, sliding.stride, sliding.padding, sliding.dilation};
}

Tensor as_image(std::string_view op, std::string_view role, const Tensor& x) {
  check_tensor(op, role, x, Type::F32, {kAnySize, kAnySize, kAnySize});
  return reshape(x, {x.shape()[0], x.shape()[1], 1, x.shape()[2]});
}

Tensor as_signal(const Tensor& x) { return reshape(x, {x.shape()[0], x.shape()[1], x.shape()[3]}); }

void check_operands(std::string_view op, const Tensor& x, const Tensor& weights, int64_t groups) {
  const Shape any{kAnySize, kAnySize, kAnySize, kAnySize};
  check_tensor(op, "x", x, Type::F32, any);
  check_tensor(op, "weights", weights, Type::F32, any);
  for (const int64_t channels : {x.shape()[1], weights.shape()[0]}) {
    require(groups > 0 && channels % groups == 0, "{}: cannot cut {} channels into {} groups", op, channels, groups);
  }
}

// matrices [groups, outputs, inputs] mix the channels of each pixel.
Tensor mix_channels(const Tensor& matrices, const Tensor& image) {
  const Shape &m = matrices.shape(), &s = image.shape();
  const Tensor mixed = batched_matmul(matrices, reshape(image, {s[0], m[0], m[2], s[2] * s[3]}));
  return reshape(mixed, {s[0], m[0] * m[1], s[2], s[3]});
}

}  // namespace

Tensor conv2d(const Tensor& x, const Tensor& weights, const Sliding& down, const Sliding& across, int64_t groups) {
  check_operands("conv", x, weights, groups);
  const Shape& w = weights.shape();
  require(w[1] == x.shape()[1] / groups, "conv: weights must take {} channels, got {}", x.shape()[1] / groups, w[1]);
  const portable::Window rows = window(w[2], down), columns = window(w[3], across);
  const ShapeRule rule("conv", {});
  const Shape positions{rows.positions(rule, x.shape()[2]), columns.positions(rule, x.shape()[3])};
  if (w[0] == groups && w[1] == 1) return index(portable::DepthwiseConv{rows, columns}, {x, weights});

  const bool pointwise =
      w[2] * w[3] == 1 && down.padding + across.padding == 0 && positions == Shape{x.shape()[2], x.shape()[3]};
  return mix_channels(reshape(weights, {groups, w[0] / groups, w[1] * w[2] * w[3]}),
                      pointwise ? x : rearrange(portable::Patches{rows, columns}, {x}));
}

Tensor conv_transpose2d(const Tensor& x, const Tensor& weights, const Sliding& down, const Sliding& across,
                        int64_t groups) {
  check_operands("conv_transpose", x, weights, groups);
  const Shape& w = weights.shape();
  require(w[0] == x.shape()[1], "conv_transpose: weights must take {} channels, got {}", x.shape()[1], w[0]);
  const Tensor matrices = permute(reshape(weights, {groups, w[0] / groups, w[1] * w[2] * w[3]}), {0, 2, 1});
  return index(portable::OverlapAdd{window(w[2], down), window(w[3], across)}, {mix_channels(matrices, x)});
}

Tensor conv1d(const Tensor& x, const Tensor& weights, const Sliding& sliding, int64_t groups) {
  return as_signal(conv2d(as_image("conv", "x", x), as_image("conv", "weights", weights), {}, sliding, groups));
}

Tensor conv_transpose1d(const Tensor& x, const Tensor& weights, const Sliding& sliding, int64_t groups) {
  return as_signal(conv_transpose2d(as_image("conv_transpose", "x", x), as_image("conv_transpose", "weights", weights),
                                    {}, sliding, groups));
}

Tensor pool2d(const Tensor& x, Pooling kind, const Window& down, const Window& across) {
  return index(portable::Pool{down, across, kind}, {x});
}

Tensor pool1d(const Tensor& x, Pooling kind, const Window& window) {
  return as_signal(pool2d(as_image("pool", "x", x), kind, {}, window));
}

Tensor upscale(const Tensor& x, int64_t height, int64_t width, Interpolation kind) {
  return index(portable::Upscale{height, width, kind}, {x});
}

}  // namespace skerry
