#include "models/experts.h"

namespace skerry {

Experts::Experts(ModelReader& reader, const std::string& prefix, int64_t width, const MapOp& gate)
    : count_(reader.size("expert_count")),
      used_(reader.size("expert_used_count")),
      activation_(gate),
      router_(reader, prefix + "ffn_gate_inp", count_, width) {
  require(used_ <= count_, "{} should be at most the {} experts, but is {}", reader.full_key("expert_used_count"),
          count_, used_);
  reader.set_experts_used(used_);
  const int64_t hidden =
      reader.size(reader.has_key("expert_feed_forward_length") ? "expert_feed_forward_length" : "feed_forward_length");
  reader.split(prefix + "ffn_gate_up_exps", {{prefix + "ffn_gate_exps", hidden}, {prefix + "ffn_up_exps", hidden}});
  const auto read = [&](const std::string& name, int64_t rows, int64_t columns) {
    return Matrices{reader.tensor(name + ".weight", {count_, rows, columns}, Use::matmul),
                    reader.has(name + ".bias") ? reader.floats(name + ".bias", {count_, rows}) : nullptr};
  };
  gate_ = read(prefix + "ffn_gate_exps", hidden, width);
  up_ = read(prefix + "ffn_up_exps", hidden, width);
  down_ = read(prefix + "ffn_down_exps", width, hidden);
  if (const std::string name = prefix + "ffn_down_exps.scale"; reader.has(name)) scales_ = reader.vector(name, count_);
}

Tensor Experts::Matrices::operator()(const Batch& batch, const Tensor& x, const Tensor& choices) const {
  const Tensor products = expert_matmul(x, batch.use(weights), choices);
  return bias ? add_expert_bias(products, batch.use(bias), choices) : products;
}

Tensor Experts::operator()(const Batch& batch, const Tensor& for_router, const Tensor& for_experts) const {
  const auto [choices, shares] = route(router_(batch, for_router), used_, scales_ ? batch.use(scales_) : Tensor());
  const Tensor hidden = map(activation_, {gate_(batch, for_experts, choices), up_(batch, for_experts, choices)});
  return mix_experts(down_(batch, hidden, choices), shares);
}

}  // namespace skerry
