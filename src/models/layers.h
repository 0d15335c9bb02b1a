// The layers that architectures share. Each reads its weights when it is made, and adds its ops when it is called.
#pragma once

#include <string>

#include "models/reader.h"

namespace skerry {

// The sizes that every transformer has. A file may list some for each layer, and give windowed ones another head size.
struct Dimensions {
  explicit Dimensions(const ModelReader& reader, int64_t layer = 0, bool windowed = false);

  int64_t layers, width, hidden;
  int64_t heads, kv_heads, head_size;
};

std::string layer_prefix(int64_t layer);  // "blk.3."

// NAME.weight, and NAME.bias if the file has it.
class Linear {
 public:
  Linear(ModelReader& reader, const std::string& name, int64_t outputs, int64_t inputs);
  Tensor operator()(const Batch& batch, const Tensor& x) const;

 private:
  Weight weight_, bias_;
};

// Positive constants by which a norm's input and output count as multiplied, at no cost.
struct NormScales {
  float input = 1, output = 1;
};

class RmsNorm {
 public:
  RmsNorm(ModelReader& reader, const std::string& name, int64_t size, NormScales scales = {});
  RmsNorm(Weight weight, float epsilon) : weight_(std::move(weight)), epsilon_(epsilon) {}

  static float read_epsilon(const ModelReader& reader) { return reader.positive("attention.layer_norm_rms_epsilon"); }

  Tensor operator()(const Batch& batch, const Tensor& x) const;
  Tensor added_to(const Tensor& residual, const Batch& batch, const Tensor& x) const {
    return add_normed(x, batch.use(weight_), residual, epsilon_);
  }

 private:
  Weight weight_;
  float epsilon_;
};

class LayerNorm {
 public:
  LayerNorm(ModelReader& reader, const std::string& name, int64_t size);
  Tensor operator()(const Batch& batch, const Tensor& x) const;

 private:
  Weight weight_, bias_;
  float epsilon_;
};

// down(activation(gate(x)) * up(x))
class GatedMlp {
 public:
  GatedMlp(ModelReader& reader, const std::string& prefix, int64_t width, int64_t hidden,
           const MapOp& activation = portable::Silu{});
  Tensor operator()(const Batch& batch, const Tensor& x) const;

 private:
  Linear gate_, up_, down_;
  MapOp activation_;
};

// From tokens to vectors and back. A file with no output matrix uses the embeddings both ways.
class Vocabulary {
 public:
  Vocabulary(ModelReader& reader, int64_t width);
  // A model that multiplies its embeddings by `scale` gets any embedded rows divided by it.
  Tensor embed(const Batch& batch, float scale = 1) const;
  Prediction predict(const Batch& batch, const Tensor& hidden) const;

 private:
  Weight embeddings_, output_, output_bias_;
};

// What sparse attention sees. Without `shown`, it sees everything.
struct BlockMask {
  Tensor shown;  // [tokens, blocks]
  int32_t block = 1;
};

// Causal attention over a cache of its own, which a copy shares.
class CachedAttention {
 public:
  // `scale` serves where the file gives none, in place of one over the root of the head size.
  CachedAttention(ModelReader& reader, const Dimensions& dimensions, int32_t window = 0,
                  std::optional<float> scale = {});

  // [tokens, heads * size] -> [tokens, heads, size]
  Tensor split_heads(const Tensor& x) const { return reshape(x, {x.shape()[0], -1, head_size_}); }
  // q, k and v have split heads, and the result has them joined.
  Tensor operator()(const Batch& batch, const Tensor& q, const Tensor& k, const Tensor& v, const Tensor& sinks = {},
                    const BlockMask& mask = {}) const;
  // Only writes the cache.
  void store(const Batch& batch, const Tensor& k, const Tensor& v) const;

 private:
  int64_t head_size_;
  int state_;
  AttentionOptions options_;
};

}  // namespace skerry
