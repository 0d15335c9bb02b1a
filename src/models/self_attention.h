#pragma once

#include <optional>

#include "models/layers.h"

namespace skerry {

struct SelfAttentionOptions {
  RopePairs rope_pairs = RopePairs::split_halves;
  bool head_norms = false;  // an RMS norm on each head of the queries and keys
  // One with no weight on the values. A layer that has no matrix for them then takes the keys' projection.
  bool value_norm = false;
  bool gated = false;  // each query is followed by a gate, whose sigmoid multiplies the head's result
  int32_t window = 0;
  std::optional<float> scale;  // where the file gives none; by default, one over the root of the head size
};

// Projections, rotary positions and causal attention. Biases and sinks come with the file.
class SelfAttention {
 public:
  // With `cache_of`, it has no keys or values of its own, and attends to those of that earlier layer.
  SelfAttention(ModelReader& reader, const std::string& prefix, const Dimensions& size,
                const SelfAttentionOptions& options, const SelfAttention* cache_of = nullptr);

  // In the last layer tokens mix no further, so only the wanted rows are given.
  Tensor operator()(const Batch& batch, const Tensor& x, const Tensor& angles, bool last,
                    const BlockMask& mask = {}) const;
  // Only caches the keys and values.
  void store(const Batch& batch, const Tensor& x, const Tensor& angles) const;

 private:
  Tensor project(const Batch& batch, const Tensor& x, const std::optional<Linear>& matrix) const;
  Tensor rotate(const Batch& batch, const Tensor& heads, const std::optional<RmsNorm>& norm,
                const Tensor& angles) const;
  Tensor values(const Batch& batch, const Tensor& x, const Tensor& k) const;

  RopePairs rope_pairs_;
  bool gated_;
  CachedAttention attention_;
  std::optional<Linear> q_, k_, v_, out_;
  std::optional<RmsNorm> q_norm_, k_norm_;
  std::optional<RmsNorm> v_norm_;
  Weight sinks_;
};

// Which layers see only a window. The file lists them, or says that all do but every nth.
class Windows {
 public:
  // Where the file gives a window but no pattern, every `period`th layer sees everything; none does if that is 0.
  Windows(const ModelReader& reader, int64_t period);

  int32_t of(int64_t layer) const;  // 0 for no window

 private:
  int32_t size_;
  int64_t period_;
  std::vector<int64_t> listed_;
};

}  // namespace skerry
