#include "models/hybrid.h"

#include "files/derived_tensors.h"

namespace skerry {
namespace {

// The file has it as a vector.
Linear read_share(ModelReader& reader, const std::string& name, int64_t width) {
  reader.change(name + ".weight",
                [](const FileTensor& row) { return reshaped(row, {row.shape.rows(), row.shape[-1]}); });
  return {reader, name, 1, width};
}

}  // namespace

std::vector<bool> read_recurrent_layers(ModelReader& reader, int64_t heads) {
  const int64_t all = reader.size("block_count"), extra = reader.size_or_zero("nextn_predict_layers");
  require(extra < all, "{} should be less than the {} layers, but is {}", reader.full_key("nextn_predict_layers"), all,
          extra);
  const std::vector<int64_t> listed = reader.per_layer("attention.recurrent_layers");
  const int64_t interval = reader.size("full_attention_interval", 4);
  std::vector<bool> recurrent(all - extra);
  for (int64_t i = 0; i < all - extra; ++i) recurrent[i] = listed.empty() ? (i + 1) % interval != 0 : listed[i] != 0;
  for (int64_t i = all - extra + heads; i < all; ++i) reader.ignore_all(layer_prefix(i));
  return recurrent;
}

int64_t hybrid_head_size(const ModelReader& reader) { return reader.size("attention.key_length"); }

RmsNorm read_stream_norm(ModelReader& reader, const std::string& name, int64_t streams, int64_t width) {
  reader.change(name + ".weight", [&](const FileTensor& all) {
    return all.shape == Shape{streams * width} ? reshaped(in_f32(all), {streams, width}) : all;
  });
  return {reader.floats(name + ".weight", {streams, width}), RmsNorm::read_epsilon(reader)};
}

TokenMixer::TokenMixer(ModelReader& reader, int64_t layer, int64_t width, bool recurrent, DeltaNet::Gate gate) {
  if (recurrent) {
    delta_net_.emplace(reader, layer_prefix(layer), width, gate);
  } else {
    attention_.emplace(reader, layer_prefix(layer), Dimensions(reader, layer),
                       SelfAttentionOptions{.head_norms = true, .gated = true});
  }
}

Tensor TokenMixer::operator()(const Batch& batch, const Tensor& x, const Tensor& angles, bool last,
                              const BlockMask& mask) const {
  return delta_net_ ? (*delta_net_)(batch, x, last) : (*attention_)(batch, x, angles, last, mask);
}

ExpertsWithShared::ExpertsWithShared(ModelReader& reader, const std::string& prefix, int64_t width)
    : experts_(reader, prefix, width),
      hidden_(reader.size("expert_shared_feed_forward_length", reader.find<int64_t>("feed_forward_length"))),
      share_(read_share(reader, prefix + "ffn_gate_inp_shexp", width)),
      gate_(reader, prefix + "ffn_gate_shexp", hidden_, width),
      up_(reader, prefix + "ffn_up_shexp", hidden_, width),
      down_(reader, prefix + "ffn_down_shexp", width, hidden_) {}

// The share scales the narrow hidden values, so that both sums fuse into the products before them.
Tensor ExpertsWithShared::operator()(const Batch& batch, const Tensor& x, const Tensor& residual) const {
  const Tensor routed = residual ? residual + experts_(batch, x) : experts_(batch, x);
  const Tensor share = share_(batch, x), gate = gate_(batch, x), up = up_(batch, x);
  return routed + down_(batch, glu(share, swiglu(gate, up)));
}

}  // namespace skerry
