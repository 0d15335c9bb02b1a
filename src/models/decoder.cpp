#include "models/decoder.h"

#include "models/experts.h"
#include "models/layer_stack.h"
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

}  // namespace

std::unique_ptr<Model> read_decoder(ModelReader& reader, const DecoderOptions& options) {
  const Dimensions size(reader);
  auto model = std::make_unique<LayerStack<Layer>>(reader, size.width,
                                                   Rotary(reader, size.head_size, {.exact_yarn = options.exact_yarn}));
  const Windows windows(reader, options.window_period);
  for (int64_t i = 0; i < size.layers; ++i)
    model->layers.emplace_back(reader, layer_prefix(i), size, options, windows.of(i));
  return model;
}

}  // namespace skerry
