// What C and Python can call. The functions of graph/ops.h are listed, and an op of src/portable is found by itself.
#include <fmt/format.h>

#include <algorithm>

#include "api/bind_op.h"
#include "skerry/tensors.h"

namespace skerry {

template <>
inline const std::vector<std::string_view> kNames<RopePairs>{"adjacent", "split_halves"};
template <>
inline const std::vector<std::string_view> kNames<Order>{"ascending", "descending"};

namespace {

using Optional = std::optional<Tensor>;
using List = std::vector<int32_t>;

Tensor softmax_with(const Tensor& x, float scale, const Optional& mask, float max_bias, const Optional& sinks) {
  return softmax(x, {scale, *mask, max_bias, *sinks});
}

Routing route_with(const Tensor& logits, int64_t used, const Optional& scales) { return route(logits, used, *scales); }

// A factor other than 1 stretches them by YaRN.
Tensor frequencies_with(Graph& graph, int32_t pairs, float base, float factor, int64_t original_context,
                        float beta_fast, float beta_slow) {
  std::vector<float> frequencies = rope_frequencies(pairs, base);
  if (factor != 1) Yarn{factor, original_context, beta_fast, beta_slow}.stretch(frequencies, base);
  return graph.variable(make_variable("frequencies", {pairs}, std::move(frequencies)));
}

Tensor sectioned_table(const Tensor& positions, const Tensor& frequencies, const List& sizes, bool interleaved,
                       float magnitude) {
  return sectioned_rope_table(positions, frequencies, {sizes, interleaved}, magnitude);
}

Tensor attention_with(const Tensor& q, const Optional& k, const Optional& v, const Tensor& keys, const Tensor& values,
                      const Tensor& positions, const Tensor& sequences, const Tensor& page_table, float scale,
                      int32_t window, float logit_cap, float max_bias, const Optional& sinks, const Optional& horizons,
                      const Optional& mask, int32_t mask_block) {
  return attention(q, *k, *v, {keys, values}, {positions, sequences, page_table, false, *horizons},
                   {scale, window, logit_cap, max_bias, mask_block}, *sinks, *mask);
}

Tensor block_scores_with(const Tensor& q, const Tensor& keys, const Tensor& positions, const Tensor& sequences,
                         const Tensor& page_table, int32_t block) {
  return block_scores(q, keys, {positions, sequences, page_table}, block);
}

Tensor delta_net_with(const Tensor& x, const Tensor& decay, const Tensor& beta, const Optional& gate,
                      const Tensor& taps, const Tensor& rates, const Tensor& decay_bias, const Tensor& norm,
                      float epsilon, const Tensor& history, const Tensor& state, const Tensor& slots,
                      const Tensor& positions, const Tensor& sequences) {
  return delta_net({x, decay, beta, *gate}, {taps, rates, decay_bias, norm, epsilon}, {history, state, slots},
                   {positions, sequences});
}

// The sizes of a 2D op, each as [down, across].
template <class Axis, std::same_as<Shape>... Pairs>
Axis along(int axis, const Pairs&... pairs) {
  for (const Shape& pair : {pairs...}) require(pair.rank() == 2, "a 2D op takes [down, across], got {}", pair);
  return {pairs[axis]...};
}

template <auto convolve>
NamedOp bind_convolution_1d(const char* name) {
  const auto call = [](const Tensor& x, const Tensor& weights, int64_t stride, int64_t padding, int64_t dilation,
                       int64_t groups) { return convolve(x, weights, {stride, padding, dilation}, groups); };
  return bind_op(name, +call, {"x", "weights", {"stride", 1.}, {"padding", 0.}, {"dilation", 1.}, {"groups", 1.}});
}

const std::vector<int64_t> kOnes{1, 1}, kZeros{0, 0};

template <auto convolve>
NamedOp bind_convolution_2d(const char* name) {
  const auto call = [](const Tensor& x, const Tensor& weights, const Shape& stride, const Shape& padding,
                       const Shape& dilation, int64_t groups) {
    return convolve(x, weights, along<Sliding>(0, stride, padding, dilation),
                    along<Sliding>(1, stride, padding, dilation), groups);
  };
  return bind_op(name, +call,
                 {"x", "weights", {"stride", kOnes}, {"padding", kZeros}, {"dilation", kOnes}, {"groups", 1.}});
}

Tensor pool_1d(const Tensor& x, Pooling kind, int64_t size, int64_t stride, int64_t padding) {
  return pool1d(x, kind, {size, stride, padding});
}

Tensor pool_2d(const Tensor& x, Pooling kind, const Shape& size, const Shape& stride, const Shape& padding) {
  return pool2d(x, kind, along<Window>(0, size, stride, padding), along<Window>(1, size, stride, padding));
}

#define OP(function, ...) bind_op(#function, function, {__VA_ARGS__})

std::vector<NamedOp> make_table() {
  const Value none;
  std::vector<NamedOp> ops = {
      OP(reshape, "x", "shape"),
      OP(slice, "x", "axis", "start", "size"),
      OP(permute, "x", "axes"),
      OP(broadcast, "x", "shape"),
      OP(dense, "x"),
      OP(fill, "graph", "shape", "value"),
      OP(arange, "graph", "count", {"start", 0.}, {"step", 1.}),
      OP(cast, "x", "type"),
      OP(clamp, "x", "low", "high"),
      OP(swiglu_clamped, "gate", "up", "alpha", "limit"),
      OP(concat, "a", "b", "axis"),
      OP(repeat, "x", "times"),
      OP(pad, "x", "before", "after", {"mode", "zero"}),
      OP(roll, "x", "shifts"),
      OP(tri, "x", "kept"),
      OP(take, "x", "indices"),
      OP(keep_bits, "x", "bits"),
      OP(get_rows, "table", "indices"),
      OP(set_rows, "table", "indices", "rows"),
      OP(sum, "x"),
      OP(mean, "x"),
      OP(cumsum, "x"),
      OP(argsort, "x", {"order", "ascending"}),
      OP(top_k, "x", "count"),
      OP(argmax, "x"),
      OP(rms_norm, "x", "epsilon"),
      OP(add_normed, "x", "weight", "residual", "epsilon"),
      OP(layer_norm, "x", "epsilon"),
      OP(l2_norm, "x", "epsilon"),
      OP(group_norm, "x", "groups", "epsilon"),
      bind_op("softmax", softmax_with, {"x", {"scale", 1.}, {"mask", none}, {"max_bias", 0.}, {"sinks", none}}),
      OP(matmul, "x", "weights"),
      OP(expert_matmul, "x", "weights", "choices"),
      OP(add_expert_bias, "results", "bias", "choices"),
      OP(mix_experts, "results", "shares"),
      bind_op("route", route_with, {"logits", "used", {"scales", none}}),
      OP(batched_matmul, "a", "b"),
      OP(outer, "a", "b"),
      OP(solve_triangular, "a", "b"),
      bind_convolution_1d<conv1d>("conv1d"),
      bind_convolution_1d<conv_transpose1d>("conv_transpose1d"),
      bind_convolution_2d<conv2d>("conv2d"),
      bind_convolution_2d<conv_transpose2d>("conv_transpose2d"),
      bind_op("pool1d", pool_1d, {"x", "kind", "size", "stride", {"padding", 0.}}),
      bind_op("pool2d", pool_2d, {"x", "kind", "size", "stride", {"padding", kZeros}}),
      OP(upscale, "x", "height", "width", "kind"),
      OP(ssm_conv, "x", "weights"),
      OP(ssm_scan, "state", "x", "dt", "a", "b", "c"),
      OP(gated_delta_rule, "state", "q", "k", "v", "g", "beta"),
      bind_op(
          "rope_frequencies", frequencies_with,
          {"graph", "pairs", "base", {"factor", 1.}, {"original_context", 0.}, {"beta_fast", 32.}, {"beta_slow", 1.}}),
      OP(rope_table, "positions", "frequencies", {"magnitude", 1.}),
      bind_op("sectioned_rope_table", sectioned_table,
              {"positions", "frequencies", "sections", "interleaved", {"magnitude", 1.}}),
      OP(vision_rope_table, "positions", "frequencies"),
      OP(rope, "x", "table", "pairs"),
      bind_op("attention", attention_with,
              {"q",
               "k",
               "v",
               "keys",
               "values",
               "positions",
               "sequences",
               "page_table",
               "scale",
               {"window", 0.},
               {"logit_cap", 0.},
               {"max_bias", 0.},
               {"sinks", none},
               {"horizons", none},
               {"mask", none},
               {"mask_block", 1.}}),
      bind_op("block_scores", block_scores_with, {"q", "keys", "positions", "sequences", "page_table", "block"}),
      OP(best_blocks, "scores", "count"),
      bind_op("delta_net", delta_net_with,
              {"x", "decay", "beta", "gate", "taps", "rates", "decay_bias", "norm", "epsilon", "history", "state",
               "slots", "positions", "sequences"}),
      OP(sample, "logits", "options", "adjustments"),
  };
  for (NamedOp& op : portable_ops()) {
    if (std::ranges::count(ops, op.name, &NamedOp::name) == 0) ops.push_back(std::move(op));
  }
  return ops;
}

}  // namespace

const std::vector<NamedOp>& named_ops() {
  static const std::vector<NamedOp> ops = make_table();
  return ops;
}

}  // namespace skerry
