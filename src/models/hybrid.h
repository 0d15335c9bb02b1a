// What Qwen3.5 and its successors share. Most of their layers are delta nets, and the rest have gated attention.
#pragma once

#include "models/delta_net.h"
#include "models/experts.h"
#include "models/self_attention.h"

namespace skerry {

// Whether each layer is a delta net. Layers that only predict further tokens are left out, and their tensors unread,
// but for those of the first `heads`.
std::vector<bool> read_recurrent_layers(ModelReader& reader, int64_t heads = 0);

// Of the attention layers.
int64_t hybrid_head_size(const ModelReader& reader);

// An RMS norm for [tokens, streams, width], with its own weights for each stream.
RmsNorm read_stream_norm(ModelReader& reader, const std::string& name, int64_t streams, int64_t width);

// A layer's delta net, or its attention.
class TokenMixer {
 public:
  TokenMixer(ModelReader& reader, int64_t layer, int64_t width, bool recurrent, DeltaNet::Gate gate);
  Tensor operator()(const Batch& batch, const Tensor& x, const Tensor& angles, bool last,
                    const BlockMask& mask = {}) const;
  const std::optional<SelfAttention>& attention() const { return attention_; }

 private:
  std::optional<DeltaNet> delta_net_;
  std::optional<SelfAttention> attention_;
};

// Routed experts, and one that every token uses as far as a sigmoid of its own allows.
class ExpertsWithShared {
 public:
  ExpertsWithShared(ModelReader& reader, const std::string& prefix, int64_t width);

  // Adds the results to `residual`, if there is one.
  Tensor operator()(const Batch& batch, const Tensor& x, const Tensor& residual = {}) const;

 private:
  Experts experts_;
  int64_t hidden_;
  Linear share_, gate_, up_, down_;
};

}  // namespace skerry
