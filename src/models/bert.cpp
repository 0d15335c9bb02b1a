// BERT: an encoder in which every token sees its whole text, with a norm after each block.
#include "models/architectures.h"
#include "models/layers.h"

namespace skerry {
namespace {

class Layer {
 public:
  Layer(ModelReader& reader, const std::string& prefix, const Dimensions& size)
      : q_(reader, prefix + "attn_q", size.heads * size.head_size, size.width),
        k_(reader, prefix + "attn_k", size.kv_heads * size.head_size, size.width),
        v_(reader, prefix + "attn_v", size.kv_heads * size.head_size, size.width),
        out_(reader, prefix + "attn_output", size.width, size.heads * size.head_size),
        attention_norm_(reader, prefix + "attn_output_norm", size.width),
        up_(reader, prefix + "ffn_up", size.hidden, size.width),
        down_(reader, prefix + "ffn_down", size.width, size.hidden),
        mlp_norm_(reader, prefix + "layer_output_norm", size.width) {}

  Tensor operator()(const Batch& batch, Tensor x, const CachedAttention& attention) const {
    const auto heads = [&](const Linear& matrix) { return attention.split_heads(matrix(batch, x)); };
    const Tensor q = heads(q_), k = heads(k_), v = heads(v_);
    x = attention_norm_(batch, x + out_(batch, attention(batch, q, k, v)));
    return mlp_norm_(batch, x + down_(batch, gelu_erf(up_(batch, x))));
  }

 private:
  Linear q_, k_, v_, out_;
  LayerNorm attention_norm_;
  Linear up_, down_;
  LayerNorm mlp_norm_;
};

class Bert : public Model {
 public:
  Bert(ModelReader& reader, const Dimensions& size)
      : words_(reader.matrix("token_embd.weight", reader.vocabulary(), size.width, Use::plain)),
        positions_(reader.matrix("position_embd.weight", reader.context(), size.width, Use::plain)),
        segments_(reader.matrix("token_types.weight", reader.rows_of("token_types.weight"), size.width, Use::plain)),
        norm_(reader, "token_embd_norm", size.width),
        attention_(reader, size) {
    for (int64_t i = 0; i < size.layers; ++i) layers_.emplace_back(reader, layer_prefix(i), size);
    if (!reader.has("cls.output.weight")) return;
    classifier_.emplace(reader, "cls.output", reader.rows_of("cls.output.weight"), size.width);
    // Its classifier was trained on the pooler's result, so without that its scores mean nothing.
    require(reader.has("cls.weight"),
            "the file has a classifier but not the pooler before it; convert it again with "
            "`skerry convert`");
    pooler_.emplace(reader, "cls", size.width, size.width);
  }

  // The logits are a classifier's, which count at a text's first token. Without one they are the hidden state.
  Prediction predict(const Batch& batch) const override {
    Tensor x = get_rows(batch.use(words_), batch.tokens) + get_rows(batch.use(positions_), batch.paged.positions);
    x = norm_(batch, x + get_rows(batch.use(segments_), batch.segments));
    for (const Layer& layer : layers_) x = layer(batch, x, attention_);
    x = batch.keep_wanted(x);
    return {x, classifier_ ? (*classifier_)(batch, tanh((*pooler_)(batch, x))) : x};
  }

 private:
  Weight words_, positions_, segments_;
  LayerNorm norm_;
  CachedAttention attention_;  // a text runs in one step, so each layer can write over the last one's cache
  std::vector<Layer> layers_;
  std::optional<Linear> pooler_, classifier_;
};

}  // namespace

std::unique_ptr<Model> read_bert(ModelReader& reader) {
  reader.forbid_longer_context();
  reader.make_bidirectional();
  return std::make_unique<Bert>(reader, Dimensions(reader));
}

}  // namespace skerry
