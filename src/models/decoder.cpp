#include "models/decoder.h"

#include "models/experts.h"
#include "models/rotary.h"
#include "models/self_attention.h"

namespace skerry {
namespace {

class Layer {
 public:
  Layer(ModelReader& reader, const std::string& prefix, const Dimensions& size, const DecoderOptions& options,
        int32_t window)
      : attention_norm_(reader, prefix + "attn_norm", size.width),
        attention_(reader, prefix, size,
                   {.rope_pairs = options.rope_pairs, .head_norms = options.head_norms, .window = window}),
        mlp_norm_(reader, prefix + options.mlp_norm, size.width) {
    if (Experts::is_in(reader, prefix)) {
      experts_.emplace(reader, prefix, size.width, options.expert_gate);
    } else {
      mlp_.emplace(reader, prefix, size.width, size.hidden);
    }
  }

  Tensor operator()(const Batch& batch, Tensor x, const Tensor& angles, bool last) const {
    const Tensor attended = attention_(batch, attention_norm_(batch, x), angles, last);
    x = (last ? batch.keep_wanted(x) : x) + attended;
    const Tensor normed = mlp_norm_(batch, x);
    return x + (experts_ ? (*experts_)(batch, normed) : (*mlp_)(batch, normed));
  }

 private:
  RmsNorm attention_norm_;
  SelfAttention attention_;
  RmsNorm mlp_norm_;
  std::optional<GatedMlp> mlp_;
  std::optional<Experts> experts_;
};

class Decoder : public Model {
 public:
  Decoder(ModelReader& reader, const Dimensions& size, const DecoderOptions& options)
      : vocabulary_(reader, size.width),
        rotary_(reader, size.head_size, {.exact_yarn = options.exact_yarn}),
        norm_(reader, "output_norm", size.width) {
    const Windows windows(reader, options.window_period);
    for (int64_t i = 0; i < size.layers; ++i)
      layers_.emplace_back(reader, layer_prefix(i), size, options, windows.of(i));
  }

  Prediction predict(const Batch& batch) const override {
    const Tensor angles = rotary_.table(batch);
    Tensor x = vocabulary_.embed(batch);
    for (const Layer& layer : layers_) x = layer(batch, x, angles, &layer == &layers_.back());
    return vocabulary_.predict(batch, norm_(batch, x));
  }

 private:
  Vocabulary vocabulary_;
  Rotary rotary_;
  std::vector<Layer> layers_;
  RmsNorm norm_;
};

}  // namespace

std::unique_ptr<Model> read_decoder(ModelReader& reader, const DecoderOptions& options) {
  return std::make_unique<Decoder>(reader, Dimensions(reader), options);
}

}  // namespace skerry
