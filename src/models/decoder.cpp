#include "models/decoder.h"

#include "models/layers.h"
#include "models/rotary.h"

namespace skerry {
namespace {

int32_t read_window(const ModelReader& reader) {
  const std::string key = "attention.sliding_window";
  return reader.find<int64_t>(key).value_or(0) == 0 ? 0 : reader.size(key);
}

class Layer {
 public:
  Layer(ModelReader& reader, const std::string& prefix, const Dimensions& size, const DecoderOptions& options)
      : attention_norm_(reader, prefix + "attn_norm", size.width),
        q_(reader, prefix + "attn_q", size.heads * size.head_size, size.width),
        k_(reader, prefix + "attn_k", size.kv_heads * size.head_size, size.width),
        v_(reader, prefix + "attn_v", size.kv_heads * size.head_size, size.width),
        rope_pairs_(options.rope_pairs),
        attention_(reader, size, read_window(reader)),
        out_(reader, prefix + "attn_output", size.width, size.heads * size.head_size),
        mlp_norm_(reader, prefix + "ffn_norm", size.width),
        mlp_(reader, prefix, size.width, size.hidden) {
    if (options.head_norms) {
      q_norm_.emplace(reader, prefix + "attn_q_norm", size.head_size);
      k_norm_.emplace(reader, prefix + "attn_k_norm", size.head_size);
    }
  }

  Tensor operator()(const Batch& batch, Tensor x, const Tensor& angles, bool last) const {
    const Tensor normed = attention_norm_(batch, x);
    Tensor q = attention_.split_heads(q_(batch, normed));
    Tensor k = attention_.split_heads(k_(batch, normed));
    const Tensor v = attention_.split_heads(v_(batch, normed));
    if (q_norm_) q = (*q_norm_)(batch, q);
    if (k_norm_) k = (*k_norm_)(batch, k);
    Tensor attended = attention_(batch, rope(q, angles, rope_pairs_), rope(k, angles, rope_pairs_), v);
    if (last) {  // tokens mix no further
      x = batch.keep_wanted(x);
      attended = batch.keep_wanted(attended);
    }
    x = x + out_(batch, attended);
    return x + mlp_(batch, mlp_norm_(batch, x));
  }

 private:
  RmsNorm attention_norm_;
  Linear q_, k_, v_;
  std::optional<RmsNorm> q_norm_, k_norm_;
  RopePairs rope_pairs_;
  CachedAttention attention_;
  Linear out_;
  RmsNorm mlp_norm_;
  GatedMlp mlp_;
};

class Decoder : public Model {
 public:
  Decoder(ModelReader& reader, const Dimensions& size, const DecoderOptions& options)
      : vocabulary_(reader, size.width), rotary_(reader, size.head_size), norm_(reader, "output_norm", size.width) {
    for (int64_t i = 0; i < size.layers; ++i) layers_.emplace_back(reader, layer_prefix(i), size, options);
  }

  Tensor logits(const Batch& batch) const override {
    const Tensor angles = rotary_.table(batch);
    Tensor x = vocabulary_.embed(batch);
    for (const Layer& layer : layers_) x = layer(batch, x, angles, &layer == &layers_.back());
    return vocabulary_.logits(batch, norm_(batch, x));
  }

 private:
  Vocabulary vocabulary_;
  Rotary rotary_;
  std::vector<Layer> layers_;
  RmsNorm norm_;
};

}  // namespace

std::unique_ptr<Model> read_decoder(ModelReader& reader, const DecoderOptions& options) {
  const int64_t experts = reader.find<int64_t>("expert_count").value_or(0);
  require(experts == 0, "{} is {}, but only dense models are supported", reader.full_key("expert_count"), experts);
  return std::make_unique<Decoder>(reader, Dimensions(reader), options);
}

}  // namespace skerry
