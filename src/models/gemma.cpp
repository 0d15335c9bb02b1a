// Gemma multiplies its residual stream by constants: once after the embeddings, and once after each layer. Here the
// stream holds the true values divided by a `scale`, which the norms on either side of each block take in.
#include "models/gemma.h"

#include <array>
#include <cmath>
#include <deque>

#include "models/experts.h"
#include "models/rotary.h"
#include "models/self_attention.h"

namespace skerry {
namespace {

constexpr int64_t kWindowPeriod = 6;
// Past these the stream is multiplied after all, so that its values keep their usual range.
constexpr float kLeastScale = 1.0f / 32, kGreatestScale = 128;

struct LayerSettings {
  Dimensions size;
  SelfAttentionOptions attention;
  const SelfAttention* cache_of;
  int64_t input_size;  // of the layer's own embeddings; 0 for none
  float scale;
};

// The 26B-A4B adds its experts' result to the MLP's.
class ExpertBlock {
 public:
  ExpertBlock(ModelReader& reader, const std::string& prefix, int64_t width, float scale)
      : router_norm_(reader.floats(prefix + "ffn_gate_inp.scale", {width}, 1 / std::sqrt(static_cast<float>(width))),
                     RmsNorm::read_epsilon(reader) / (scale * scale)),
        before_(reader, prefix + "pre_ffw_norm_2", width, {.input = scale}),
        experts_(reader, prefix, width, portable::GegluTanh{}),
        after_(reader, prefix + "post_ffw_norm_2", width),
        after_mlp_(reader, prefix + "post_ffw_norm_1", width),
        zeros_(reader.constant(prefix + "zeros", std::vector<float>(width))) {}

  Tensor operator()(const Batch& batch, const Tensor& x, const Tensor& mlp) const {
    const Tensor normed_mlp = after_mlp_.added_to(batch.use(zeros_), batch, mlp);  // as one step
    return after_.added_to(normed_mlp, batch, experts_(batch, router_norm_(batch, x), before_(batch, x)));
  }

 private:
  RmsNorm router_norm_, before_;
  Experts experts_;
  RmsNorm after_, after_mlp_;
  Weight zeros_;
};

// E2B and E4B give each layer a small embedding of the token, mixed with a projection of the large one.
class LayerInputs {
 public:
  LayerInputs(ModelReader& reader, const Dimensions& size, int64_t input_size)
      : size_(input_size),
        table_(reader.matrix("per_layer_token_embd.weight", reader.vocabulary(), size.layers * size_, Use::plain)),
        projection_(reader, "per_layer_model_proj", size.layers * size_, size.width),
        norm_(reader, "per_layer_proj_norm", size_, {.output = std::sqrt(0.5f)}) {}

  // [tokens, layers, size], from the embeddings before they are scaled.
  Tensor operator()(const Batch& batch, const Tensor& x) const {
    const Shape shape{x.shape()[0], -1, size_};
    // An embedded row counts as the padding token, which is the first.
    const Tensor tokens = batch.embedded ? cast(relu(cast(batch.tokens, Type::F32)), Type::I32) : batch.tokens;
    const Tensor looked_up = reshape(get_rows(batch.use(table_), tokens), shape);
    return norm_(batch, reshape(projection_(batch, x), shape)) + looked_up * std::sqrt(0.5f * size_);
  }

 private:
  int64_t size_;
  Weight table_;
  Linear projection_;
  RmsNorm norm_;
};

class InputBlock {
 public:
  InputBlock(ModelReader& reader, const std::string& prefix, const LayerSettings& settings)
      : scale_(settings.scale),
        gate_(reader, prefix + "inp_gate", settings.input_size, settings.size.width),
        projection_(reader, prefix + "proj", settings.size.width, settings.input_size),
        after_(reader, prefix + "post_norm", settings.size.width, {.output = 1 / scale_}) {}

  Tensor operator()(const Batch& batch, const Tensor& x, const Tensor& input) const {
    const Tensor gate = gate_(batch, x);
    return after_.added_to(x, batch, projection_(batch, geglu_tanh(scale_ == 1 ? gate : gate * scale_, input)));
  }

 private:
  float scale_;
  Linear gate_, projection_;
  RmsNorm after_;
};

class Layer {
 public:
  Layer(ModelReader& reader, const std::string& prefix, const LayerSettings& settings)
      : Layer(reader, prefix, settings, settings.size.width, settings.scale) {}

  // `input` is absent unless the model has embeddings for each layer.
  Tensor operator()(const Batch& batch, Tensor x, const Tensor& angles, const Tensor& input, bool last) const {
    const Tensor attended = attention_(batch, before_attention_(batch, x), angles, last);
    x = after_attention_.added_to(last ? batch.keep_wanted(x) : x, batch, attended);
    const Tensor mlp = mlp_(batch, before_mlp_(batch, x));
    x = after_mlp_.added_to(x, batch, experts_ ? (*experts_)(batch, x, mlp) : mlp);
    if (input_) x = (*input_)(batch, x, last ? batch.keep_wanted(input) : input);
    return factor_ == 1 ? x : x * factor_;
  }

  const SelfAttention& attention() const { return attention_; }
  bool is_windowed() const { return is_windowed_; }
  float scale_after() const { return scale_after_; }

 private:
  Layer(ModelReader& reader, const std::string& prefix, const LayerSettings& settings, int64_t width, float scale)
      : is_windowed_(settings.attention.window != 0),
        before_attention_(reader, prefix + "attn_norm", width, {.input = scale}),
        attention_(reader, prefix, settings.size, settings.attention, settings.cache_of),
        after_attention_(reader, prefix + "post_attention_norm", width, {.output = 1 / scale}),
        before_mlp_(reader, prefix + "ffn_norm", width, {.input = scale}),
        mlp_(reader, prefix, width, settings.size.hidden, portable::GeluTanh{}),
        after_mlp_(reader, prefix + "post_ffw_norm", width, {.output = 1 / scale}),
        scale_after_(scale) {
    if (Experts::is_in(reader, prefix)) experts_.emplace(reader, prefix, width, scale);
    if (settings.input_size > 0) input_.emplace(reader, prefix, settings);
    if (const std::string name = prefix + "layer_output_scale.weight"; reader.has(name)) {
      scale_after_ *= reader.values(name, 1)[0];
    }
    const bool carries = scale_after_ >= kLeastScale && scale_after_ <= kGreatestScale;
    if (!carries) std::swap(factor_, scale_after_);
  }

  bool is_windowed_;
  RmsNorm before_attention_;
  SelfAttention attention_;
  RmsNorm after_attention_, before_mlp_;
  GatedMlp mlp_;
  std::optional<ExpertBlock> experts_;
  RmsNorm after_mlp_;
  std::optional<InputBlock> input_;
  float factor_ = 1, scale_after_;
};

class Gemma : public Model {
 public:
  Gemma(ModelReader& reader, const Dimensions& size, const GemmaOptions& options)
      : vocabulary_(reader, size.width),
        global_(reader, size.head_size),
        windowed_(reader, Dimensions(reader, 0, true).head_size, {.windowed = true}),
        cap_(reader.find<double>("final_logit_softcapping").value_or(0) == 0
                 ? 0
                 : reader.positive("final_logit_softcapping")) {
    const int64_t input_size = reader.size_or_zero("embedding_length_per_layer_input");
    if (input_size > 0) inputs_.emplace(reader, size, input_size);
    const int64_t first_shared = size.layers - reader.size_or_zero("attention.shared_kv_layers");
    const Windows windows(reader, kWindowPeriod);
    std::array<const SelfAttention*, 2> latest{};  // with a cache of its own: global, and windowed
    float scale = std::sqrt(static_cast<float>(size.width));
    for (int64_t i = 0; i < size.layers; ++i) {
      const int32_t window = windows.of(i);
      const SelfAttention*& same_kind = latest[window != 0 ? 1 : 0];
      const bool shares = i >= first_shared;
      require(!shares || same_kind != nullptr, "{} leaves layer {} no cache of its kind to share",
              reader.full_key("attention.shared_kv_layers"), i);
      const SelfAttentionOptions attention{
          .head_norms = true, .value_norm = options.value_norm, .window = window, .scale = options.attention_scale};
      const Layer& layer = layers_.emplace_back(reader, layer_prefix(i),
                                                LayerSettings{Dimensions(reader, i, window != 0), attention,
                                                              shares ? same_kind : nullptr, input_size, scale});
      if (!shares) same_kind = &layer.attention();
      scale = layer.scale_after();
    }
    norm_.emplace(reader, "output_norm", size.width, NormScales{.input = scale, .output = cap_ == 0 ? 1 : 1 / cap_});
  }

  Prediction predict(const Batch& batch) const override {
    const Tensor global = global_.table(batch), windowed = windowed_.table(batch);
    Tensor x = vocabulary_.embed(batch, std::sqrt(static_cast<float>(spec().width)));
    const Tensor inputs = inputs_ ? (*inputs_)(batch, x) : Tensor();
    for (int64_t i = 0; const Layer& layer : layers_) {
      const Tensor input = inputs ? reshape(slice(inputs, 1, i++, 1), {x.shape()[0], -1}) : Tensor();
      x = layer(batch, x, layer.is_windowed() ? windowed : global, input, &layer == &layers_.back());
    }
    const Prediction result = vocabulary_.predict(batch, (*norm_)(batch, x));
    return cap_ == 0 ? result : Prediction{result.hidden * cap_, tanh(result.logits) * cap_};
  }

 private:
  Vocabulary vocabulary_;
  Rotary global_, windowed_;
  float cap_;  // of the logits; 0 for none
  std::optional<LayerInputs> inputs_;
  std::deque<Layer> layers_;
  std::optional<RmsNorm> norm_;
};

}  // namespace

std::unique_ptr<Model> read_gemma(ModelReader& reader, const GemmaOptions& options) {
  return std::make_unique<Gemma>(reader, Dimensions(reader), options);
}

}  // namespace skerry
