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

Dimensions::Dimensions(const ModelReader& reader, int64_t layer, bool windowed)
    : layers(reader.size("block_count")),
      width(reader.size("embedding_length")),
      hidden(reader.layer_size("feed_forward_length", layer, reader.find<int64_t>("expert_feed_forward_length"))),
      heads(reader.layer_size("attention.head_count", layer)),
      kv_heads(reader.layer_size("attention.head_count_kv", layer, heads)) {
  require(heads % kv_heads == 0, "{} should divide the {} heads, but is {}", reader.full_key("attention.head_count_kv"),
          heads, kv_heads);
  const std::string suffix = windowed && reader.has_key("attention.key_length_swa") ? "_swa" : "";
  head_size = reader.size("attention.key_length" + suffix, width / heads);
  require(head_size % 8 == 0 && head_size <= 512, "the head size should be a multiple of 8 up to 512, but is {}",
          head_size);
  const std::string value_key = "attention.value_length" + suffix;
  const int64_t value_size = reader.size(value_key, head_size);
  require(value_size == head_size, "{} should equal the keys' {}, but is {}", reader.full_key(value_key), head_size,
          value_size);
}

std::string layer_prefix(int64_t layer) { return "blk." + std::to_string(layer) + "."; }

Linear::Linear(ModelReader& reader, const std::string& name, int64_t outputs, int64_t inputs)
    : weight_(reader.matrix(name + ".weight", outputs, inputs)), bias_(optional_bias(reader, name, outputs)) {}

Tensor Linear::operator()(const Batch& batch, const Tensor& x) const { return project(batch, x, weight_, bias_); }

RmsNorm::RmsNorm(ModelReader& reader, const std::string& name, int64_t size, NormScales scales)
    : weight_(reader.floats(name + ".weight", {size}, scales.output)),
      epsilon_(read_epsilon(reader) / (scales.input * scales.input)) {}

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

GatedMlp::GatedMlp(ModelReader& reader, const std::string& prefix, int64_t width, int64_t hidden,
                   const MapOp& activation)
    : gate_(reader, prefix + "ffn_gate", hidden, width),
      up_(reader, prefix + "ffn_up", hidden, width),
      down_(reader, prefix + "ffn_down", width, hidden),
      activation_(activation) {}

Tensor GatedMlp::operator()(const Batch& batch, const Tensor& x) const {
  const Tensor gate = gate_(batch, x), up = up_(batch, x);
  return down_(batch, map(activation_, {gate}) * up);
}

Vocabulary::Vocabulary(ModelReader& reader, int64_t width) {
  const bool tied = !reader.has("output.weight");
  embeddings_ = reader.matrix("token_embd.weight", reader.vocabulary(), width, tied ? Use::matmul : Use::plain);
  output_ = tied ? embeddings_ : reader.matrix("output.weight", reader.vocabulary(), width);
  output_bias_ = optional_bias(reader, "output", reader.vocabulary());
}

Tensor Vocabulary::embed(const Batch& batch, float scale) const {
  const Tensor rows = get_rows(batch.use(embeddings_), batch.tokens);
  return batch.embedded ? rows + batch.embedded * (1 / scale) : rows;
}

Prediction Vocabulary::predict(const Batch& batch, const Tensor& hidden) const {
  return {hidden, project(batch, hidden, output_, output_bias_)};
}

CachedAttention::CachedAttention(ModelReader& reader, const Dimensions& dimensions, int32_t window,
                                 std::optional<float> scale)
    : head_size_(dimensions.head_size),
      state_(reader.add_state(AttentionState{dimensions.kv_heads, head_size_, window})),
      options_{reader.positive("attention.scale", scale.value_or(1 / std::sqrt(static_cast<float>(head_size_)))),
               window} {}

Tensor CachedAttention::operator()(const Batch& batch, const Tensor& q, const Tensor& k, const Tensor& v,
                                   const Tensor& sinks, const BlockMask& mask) const {
  const auto& cache = std::get<AttentionCache>(batch.states[state_]);
  PagedBatch paged = batch.paged;
  paged.page_table = cache.page_table;
  AttentionOptions options = options_;
  options.mask_block = mask.block;
  return reshape(attention(q, k, v, cache.pages, paged, options, sinks, mask.shown), {q.shape()[0], -1});
}

// Only attention writes a cache, so this is the cheapest that there is: each value attends to its own position.
void CachedAttention::store(const Batch& batch, const Tensor& k, const Tensor& v) const {
  CachedAttention narrow = *this;
  narrow.options_.window = 1;
  narrow(batch, v, k, v);
}

}  // namespace skerry
