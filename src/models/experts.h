#pragma once

#include "models/layers.h"

namespace skerry {

// Many gated MLPs, of which a router picks a few for each token. Their results are mixed by the softmax of the chosen
// logits. Biases, and a scale for each expert, come with the file.
class Experts {
 public:
  // `gate` takes the gate's and the up projection's results.
  Experts(ModelReader& reader, const std::string& prefix, int64_t width, const MapOp& gate = portable::Swiglu{});

  static bool is_in(const ModelReader& reader, const std::string& prefix) {
    return reader.has(prefix + "ffn_gate_inp.weight");
  }

  Tensor operator()(const Batch& batch, const Tensor& x) const { return (*this)(batch, x, x); }
  Tensor operator()(const Batch& batch, const Tensor& for_router, const Tensor& for_experts) const;

 private:
  struct Matrices {
    Weight weights, bias;

    Tensor operator()(const Batch& batch, const Tensor& x, const Tensor& choices) const;
  };

  int64_t count_, used_;
  MapOp activation_;
  Linear router_;
  Matrices gate_, up_, down_;
  Weight scales_;
};

}  // namespace skerry
