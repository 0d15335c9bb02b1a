#include "models/layers.h"

#include <cmath>

namespace skerry {
namespace {

Weight optional_bias(ModelReader& reader, const std::string& name, int64_t size) {
  return reader.has(name + ".bias") ? reader.vector(name + ".bias", size) : nullptr;
}

Tensor project(const Batch& batch, const Tensor& x, const Weight& weight, const Weight& bias) {
  const Tensor product = matmul(x, batch.use(weight));
  return bias ? product + batch.use(bias) : product;
}

}  // namespace

Dimensions::Dimensions(const ModelReader& reader)
    : layers(reader.size("block_count")),
      width(reader.size("embedding_length")),
      hidden(reader.size("feed_forward_length")),
      heads(reader.size("attention.head_count")),
      kv_heads(reader.size("attention.head_count_kv", heads)),
      head_size(reader.size("attention.key_length", width / heads)) {
  require(heads % kv_heads == 0, "{} should divide the {} heads, but is {}", reader.full_key("attention.head_count_kv"),
          heads, kv_heads);
  require(head_size % 8 == 0 && head_size <= 256, "the head size should be a multiple of 8 up to 256, but is {}",
          head_size);
  const int64_t value_size = reader.size("attention.value_length", head_size);
  require(value_size == head_size, "{} should equal the keys' {}, but is {}", reader.full_key("attention.value_length"),
          head_size, value_size);
}

std::string layer_prefix(int64_t layer) { return "blk." + std::to_string(layer) + "."; }

Linear::Linear(ModelReader& reader, const std::string& name, int64_t outputs, int64_t inputs)
    : weight_(reader.matrix(name + ".weight", outputs, inputs)), bias_(optional_bias(reader, name, outputs)) {}

Tensor Linear::operator()(const Batch& batch, const Tensor& x) const { return project(batch, x, weight_, bias_); }

RmsNorm::RmsNorm(ModelReader& reader, const std::string& name, int64_t size)
    : weight_(reader.vector(name + ".weight", size)), epsilon_(reader.positive("attention.layer_norm_rms_epsilon")) {}

Tensor RmsNorm::operator()(const Batch& batch, const Tensor& x) const {
  return rms_norm(x, epsilon_) * batch.use(weight_);
}

LayerNorm::LayerNorm(ModelReader& reader, const std::string& name, int64_t size)
    : weight_(reader.vector(name + ".weight", size)),
      bias_(reader.vector(name + ".bias", size)),
      epsilon_(reader.positive("attention.layer_norm_epsilon")) {}

Tensor LayerNorm::operator()(const Batch& batch, const Tensor& x) const {
  return layer_norm(x, epsilon_) * batch.use(weight_) + batch.use(bias_);
}

GatedMlp::GatedMlp(ModelReader& reader, const std::string& prefix, int64_t width, int64_t hidden)
    : gate_(reader, prefix + "ffn_gate", hidden, width),
      up_(reader, prefix + "ffn_up", hidden, width),
      down_(reader, prefix + "ffn_down", width, hidden) {}

Tensor GatedMlp::operator()(const Batch& batch, const Tensor& x) const {
  const Tensor gate = gate_(batch, x), up = up_(batch, x);
  return down_(batch, silu(gate) * up);
}

Vocabulary::Vocabulary(ModelReader& reader, int64_t width) {
  const bool tied = !reader.has("output.weight");
  embeddings_ = reader.matrix("token_embd.weight", reader.vocabulary(), width, tied ? Use::matmul : Use::plain);
  output_ = tied ? embeddings_ : reader.matrix("output.weight", reader.vocabulary(), width);
  output_bias_ = optional_bias(reader, "output", reader.vocabulary());
}

Tensor Vocabulary::embed(const Batch& batch) const { return get_rows(batch.use(embeddings_), batch.tokens); }

Tensor Vocabulary::logits(const Batch& batch, const Tensor& x) const {
  return project(batch, x, output_, output_bias_);
}

CachedAttention::CachedAttention(ModelReader& reader, const Dimensions& dimensions, int32_t window)
    : head_size_(dimensions.head_size),
      state_(reader.add_state(AttentionState{dimensions.kv_heads, head_size_, window})),
      options_{reader.positive("attention.scale", 1 / std::sqrt(static_cast<float>(head_size_))), window} {}

Tensor CachedAttention::operator()(const Batch& batch, const Tensor& q, const Tensor& k, const Tensor& v) const {
  return reshape(attention(q, k, v, batch.caches[state_], batch.paged, options_), {q.shape()[0], -1});
}

}  // namespace skerry
