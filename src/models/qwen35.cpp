// Qwen3.5 to 3.8. Text has the same position in each of the rotation's sections, which makes it the plain one.
#include "models/architectures.h"
#include "models/drafter.h"
#include "models/hybrid.h"
#include "models/layer_stack.h"

namespace skerry {
namespace {

class Layer {
 public:
  Layer(ModelReader& reader, int64_t index, int64_t width, bool recurrent)
      : mixer_norm_(reader, layer_prefix(index) + "attn_norm", width),
        mlp_norm_(reader, layer_prefix(index) + "post_attention_norm", width),
        mixer_(reader, index, width, recurrent, DeltaNet::Gate::silu) {
    const std::string prefix = layer_prefix(index);
    if (Experts::is_in(reader, prefix)) {
      experts_.emplace(reader, prefix, width);
    } else {
      mlp_.emplace(reader, prefix, width, reader.layer_size("feed_forward_length", index));
    }
  }

  Tensor operator()(const Batch& batch, Tensor x, const Tensor& angles, bool last) const {
    const Tensor normed = mixer_norm_(batch, x);
    if (last) x = batch.keep_wanted(x);
    x = x + mixer_(batch, normed, angles, last);
    return experts_ ? (*experts_)(batch, mlp_norm_(batch, x), x) : x + (*mlp_)(batch, mlp_norm_(batch, x));
  }

  // Of a layer with attention: only caches its keys and values.
  void store(const Batch& batch, const Tensor& x, const Tensor& angles) const {
    mixer_.attention()->store(batch, mixer_norm_(batch, x), angles);
  }

 private:
  RmsNorm mixer_norm_, mlp_norm_;
  TokenMixer mixer_;
  std::optional<ExpertsWithShared> experts_;
  std::optional<GatedMlp> mlp_;
};

// Multi-token prediction: a layer with attention, after the model's last. From the hidden state at a position and the
// next token, it predicts the token after that, with the model's embeddings and output matrix.
struct Head {
  Head(ModelReader& reader, int64_t index, int64_t width)
      : token_norm(reader, layer_prefix(index) + "nextn.enorm", width),
        hidden_norm(reader, layer_prefix(index) + "nextn.hnorm", width),
        projection(reader, layer_prefix(index) + "nextn.eh_proj", width, 2 * width),
        layer(reader, index, width, false),
        norm(reader, layer_prefix(index) + "nextn.shared_head_norm", width) {
    reader.ignore_all(layer_prefix(index) + "nextn.");  // any copies of those two matrices
  }

  Tensor input(const Batch& batch, const Tensor& embeddings, const Tensor& hidden) const {
    return projection(batch, concat(token_norm(batch, embeddings), hidden_norm(batch, hidden), 1));
  }

  RmsNorm token_norm, hidden_norm;
  Linear projection;
  Layer layer;
  RmsNorm norm;
};

class Qwen35 : public LayerStack<Layer>, Drafter {
 public:
  Qwen35(ModelReader& reader, int64_t width) : LayerStack(reader, width, Rotary(reader, hybrid_head_size(reader))) {
    const int64_t heads = reader.size_or_zero("nextn_predict_layers");
    const bool has_head = reader.wants_head && heads > 0 &&
                          reader.has(layer_prefix(reader.size("block_count") - heads) + "nextn.eh_proj.weight");
    for (const bool recurrent : read_recurrent_layers(reader, has_head ? 1 : 0))
      layers.emplace_back(reader, std::ssize(layers), width, recurrent);
    first_weight = reader.weight_count();
    if (has_head) head_.emplace(reader, std::ssize(layers), width);
  }

  Prediction predict(const Batch& batch) const override {
    if (!head_) return LayerStack::predict(batch);
    Batch every_token = batch;
    every_token.wanted = {};
    const Tensor hidden = LayerStack::predict(every_token).hidden;
    Prediction prediction = vocabulary_.predict(batch, batch.keep_wanted(hidden));
    prediction.every_hidden = hidden;
    return prediction;
  }

  const Drafter* drafter() const override { return head_ ? this : nullptr; }
  bool is_head() const override { return true; }

  void follow(const Batch& batch, const Tensor& hidden, const Tensor& next_tokens) const override {
    const Tensor x = head_->input(batch, vocabulary_.embed({.tokens = next_tokens}), hidden);
    head_->layer.store(batch, x, rotary_.table(batch));
  }

  Prediction draft(const Batch& batch, const Tensor& hidden) const override {
    const Tensor angles = rotary_.table(batch), x = head_->input(batch, vocabulary_.embed(batch), hidden);
    return vocabulary_.predict(batch, head_->norm(batch, head_->layer(batch, x, angles, true)));
  }

 private:
  std::optional<Head> head_;
};

}  // namespace

std::unique_ptr<Model> read_qwen35(ModelReader& reader) {
  return std::make_unique<Qwen35>(reader, reader.size("embedding_length"));
}

std::unique_ptr<Model> read_qwen35moe(ModelReader& reader) { return read_qwen35(reader); }

}  // namespace skerry
