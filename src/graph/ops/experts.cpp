// Mixtures of experts. All but the matmul are composed, and plan/fuse_experts.cpp knows these compositions.
#include "graph/checks.h"
#include "graph/node.h"

namespace skerry {

Tensor expert_matmul(const Tensor& x, const Tensor& weights, const Tensor& choices) {
  constexpr std::string_view kOp = "expert_matmul";
  check_matrix(kOp, weights, {kAnySize, kAnySize, kAnySize});
  check_tensor(kOp, "choices", choices, Type::I32, {kAnySize, kAnySize});
  check_present(kOp, "x", x);
  const int64_t tokens = choices.shape()[0], used = choices.shape()[1], columns = weights.shape()[2];
  require(weights.shape()[0] > 0 && weights.shape()[0] <= INT32_MAX && tokens * used <= INT32_MAX,
          "{}: there must be an expert, and an i32 must count experts and choices, got weights {} and choices {}", kOp,
          weights.shape(), choices.shape());
  check_tensor(kOp, "x", x, Type::F32, x.shape().rank() == 3 ? Shape{tokens, used, columns} : Shape{tokens, columns});
  return x.graph().add(
      {Node::Experts{}, {dense(x), weights, dense(choices)}, Type::F32, {tokens, used, weights.shape()[1]}});
}

Tensor add_expert_bias(const Tensor& results, const Tensor& bias, const Tensor& choices) {
  check_tensor("add_expert_bias", "results", results, Type::F32, {kAnySize, kAnySize, kAnySize});
  const Shape& shape = results.shape();
  check_tensor("add_expert_bias", "the bias", bias, Type::F32, {kAnySize, shape[2]});
  check_tensor("add_expert_bias", "choices", choices, Type::I32, {shape[0], shape[1]});
  return results + reshape(get_rows(bias, reshape(choices, {shape.rows()})), shape);
}

Tensor mix_experts(const Tensor& results, const Tensor& shares) {
  check_tensor("mix_experts", "results", results, Type::F32, {kAnySize, kAnySize, kAnySize});
  const Shape& shape = results.shape();
  check_tensor("mix_experts", "shares", shares, Type::F32, {shape[0], shape[1]});
  return reshape(batched_matmul(reshape(dense(shares), {shape[0], 1, shape[1]}), results), {shape[0], shape[2]});
}

Routing route(const Tensor& logits, int64_t used, const Tensor& scales) {
  check_tensor("route", "logits", logits, Type::F32, {kAnySize, kAnySize});
  const int64_t experts = logits.shape()[1];
  require(used > 0 && used <= experts, "route: cannot use {} of {} experts", used, experts);
  if (scales) check_tensor("route", "scales", scales, Type::F32, {experts});

  const Tensor factors = scales ? broadcast(dense(scales), logits.shape()) : Tensor();
  const Tensor rows = dense(logits), choices = top_k(rows, used), shares = softmax(take(rows, choices));
  return {choices, scales ? shares * take(factors, choices) : shares};
}

}  // namespace skerry
