#pragma once

#include "models/layers.h"

namespace skerry {

// Qwen4's embeddings of the latest few tokens, which one layer adds to the residual streams. They are found by hashing,
// in a table of tens of gigabytes, so the host looks them up and the table stays in its file.
class Ngrams {
 public:
  Ngrams(ModelReader& reader, const std::string& prefix, int64_t streams, int64_t width);

  // x and the result are [tokens, streams, width].
  Tensor operator()(const Batch& batch, const Tensor& x) const;

 private:
  Tensor convolve(const Batch& batch, const Tensor& x) const;

  int64_t length_, taps_;  // the longest n-gram's length is also the convolution's dilation
  int64_t embedded_;
  Linear keys_, value_;
  RmsNorm key_norm_, query_norm_, convolution_norm_;
  Weight weights_;
  AttentionState past_;
  int state_;
};

}  // namespace skerry
