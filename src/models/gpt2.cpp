// GPT-2: learned positions, layer norms, and one matrix for Q, K and V.
#include "models/architectures.h"
#include "models/layers.h"

namespace skerry {
namespace {

class Layer {
 public:
  Layer(ModelReader& reader, const std::string& prefix, const Dimensions& size)
      : attention_norm_(reader, prefix + "attn_norm", size.width),
        qkv_(reader, prefix + "attn_qkv", 3 * size.width, size.width),
        attention_(reader, size),
        out_(reader, prefix + "attn_output", size.width, size.width),
        mlp_norm_(reader, prefix + "ffn_norm", size.width),
        up_(reader, prefix + "ffn_up", size.hidden, size.width),
        down_(reader, prefix + "ffn_down", size.width, size.hidden) {}

  Tensor operator()(const Batch& batch, Tensor x) const {
    const Tensor qkv = attention_.split_heads(qkv_(batch, attention_norm_(batch, x)));
    const int64_t heads = qkv.shape()[1] / 3;
    const auto third = [&](int64_t i) { return slice(qkv, 1, i * heads, heads); };
    x = x + out_(batch, attention_(batch, third(0), third(1), third(2)));
    return x + down_(batch, gelu_tanh(up_(batch, mlp_norm_(batch, x))));
  }

 private:
  LayerNorm attention_norm_;
  Linear qkv_;
  CachedAttention attention_;
  Linear out_;
  LayerNorm mlp_norm_;
  Linear up_, down_;
};

class Gpt2 : public Model {
 public:
  Gpt2(ModelReader& reader, const Dimensions& size)
      : vocabulary_(reader, size.width),
        positions_(reader.matrix("position_embd.weight", reader.context(), size.width, Use::plain)),
        norm_(reader, "output_norm", size.width) {
    for (int64_t i = 0; i < size.layers; ++i) layers_.emplace_back(reader, layer_prefix(i), size);
  }

  Prediction predict(const Batch& batch) const override {
    Tensor x = vocabulary_.embed(batch) + get_rows(batch.use(positions_), batch.paged.positions);
    for (const Layer& layer : layers_) x = layer(batch, x);
    return vocabulary_.predict(batch, norm_(batch, batch.keep_wanted(x)));
  }

 private:
  Vocabulary vocabulary_;
  Weight positions_;
  std::vector<Layer> layers_;
  LayerNorm norm_;
};

}  // namespace

std::unique_ptr<Model> read_gpt2(ModelReader& reader) {
  const Dimensions size(reader);
  require(size.kv_heads == size.heads && size.heads * size.head_size == size.width,
          "the heads should fill the width of {}, but there are {} of size {}, and {} for keys", size.width, size.heads,
          size.head_size, size.kv_heads);
  reader.forbid_longer_context();
  return std::make_unique<Gpt2>(reader, size);
}

}  // namespace skerry
