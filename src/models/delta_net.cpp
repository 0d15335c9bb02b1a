#include "models/delta_net.h"

#include "portable/delta_net.h"

namespace skerry {
namespace {

DeltaNetState read_sizes(const ModelReader& reader) {
  const int64_t heads = reader.size("ssm.time_step_rank"), key_heads = reader.size("ssm.group_count");
  const int64_t inner = reader.size("ssm.inner_size"), key_size = reader.size("ssm.state_size");
  const int64_t taps = reader.size("ssm.conv_kernel");
  require(heads % key_heads == 0 && inner % heads == 0,
          "a delta net's key heads should divide its heads, and those its inner size, but they are {}, {} and {}",
          key_heads, heads, inner);
  for (const int64_t size : {key_size, inner / heads}) {
    require(size % 16 == 0 && size <= portable::kDeltaMaxSize,
            "a delta net's head size should be a multiple of 16 up to {}, but is {}", portable::kDeltaMaxSize, size);
  }
  require(taps <= portable::kDeltaMaxTaps, "{} should be at most {}, but is {}", reader.full_key("ssm.conv_kernel"),
          portable::kDeltaMaxTaps, taps);
  return {heads, inner / heads, key_size, 2 * key_heads * key_size + inner, taps};
}

}  // namespace

DeltaNet::DeltaNet(ModelReader& reader, const std::string& prefix, int64_t width, Gate gate)
    : size_(read_sizes(reader)),
      state_(reader.add_state(size_)),
      activation_(gate),
      epsilon_(RmsNorm::read_epsilon(reader)) {
  const int64_t heads = size_.heads, inner = heads * size_.size;
  const std::string attn = prefix + "attn_", ssm = prefix + "ssm_";
  reader.split(attn + "qkv_gate", {{attn + "qkv", size_.channels}, {attn + "gate", inner}});
  mixed_.emplace(reader, attn + "qkv", size_.channels, width);
  gate_.emplace(reader, attn + "gate", inner, width);
  // A step takes three matrices.
  if (reader.join(ssm + "beta_alpha", ssm + "beta", ssm + "alpha")) {
    beta_.emplace(reader, ssm + "beta_alpha", 2 * heads, width);
  } else {
    beta_.emplace(reader, ssm + "beta", heads, width);
    decay_.emplace(reader, ssm + "alpha", heads, width);
  }
  taps_ = reader.floats(ssm + "conv1d.weight", {size_.channels, size_.taps});
  rates_ = reader.vector(ssm + "a", heads);
  decay_bias_ = reader.vector(ssm + "dt.bias", heads);
  norm_ = reader.vector(ssm + "norm.weight", size_.size);
  out_.emplace(reader, ssm + "out", width, inner);
}

Tensor DeltaNet::operator()(const Batch& batch, const Tensor& x, bool last) const {
  const int64_t tokens = x.shape()[0], heads = size_.heads;
  const Tensor mixed = (*mixed_)(batch, x), gate = reshape((*gate_)(batch, x), {tokens, heads, size_.size});
  const Tensor beta = (*beta_)(batch, x), decay = decay_ ? (*decay_)(batch, x) : slice(beta, 1, heads, heads);
  const DeltaNetInputs inputs{mixed, decay, slice(beta, 1, 0, heads), activation_ == Gate::silu ? gate : Tensor()};
  const DeltaNetWeights weights{batch.use(taps_), batch.use(rates_), batch.use(decay_bias_), batch.use(norm_),
                                epsilon_};
  const auto& state = std::get<RecurrentState>(batch.states[state_]);
  if (batch.on_delta_net) batch.on_delta_net(inputs, weights, state);
  Tensor y = delta_net(inputs, weights, state, batch.paged);
  if (activation_ == Gate::sigmoid) y = glu(gate, y);
  y = reshape(y, {tokens, -1});
  return (*out_)(batch, last ? batch.keep_wanted(y) : y);
}

}  // namespace skerry
