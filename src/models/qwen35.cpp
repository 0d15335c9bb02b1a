// Qwen3.5 to 3.8. Text has the same position in each of the rotation's sections, which makes it the plain one.
#include "models/architectures.h"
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

 private:
  RmsNorm mixer_norm_, mlp_norm_;
  TokenMixer mixer_;
  std::optional<ExpertsWithShared> experts_;
  std::optional<GatedMlp> mlp_;
};

}  // namespace

std::unique_ptr<Model> read_qwen35(ModelReader& reader) {
  const int64_t width = reader.size("embedding_length");
  auto model = std::make_unique<LayerStack<Layer>>(reader, width, Rotary(reader, hybrid_head_size(reader)));
  for (const bool recurrent : read_recurrent_layers(reader))
    model->layers.emplace_back(reader, std::ssize(model->layers), width, recurrent);
  return model;
}

std::unique_ptr<Model> read_qwen35moe(ModelReader& reader) { return read_qwen35(reader); }

}  // namespace skerry
