#pragma once

#include "models/reader.h"

namespace skerry {

// How the members of Llama's family differ.
struct DecoderOptions {
  RopePairs rope_pairs = RopePairs::adjacent;
  bool head_norms = false;    // an RMS norm on each head of the queries and keys
  int64_t window_period = 0;  // see Windows
  bool exact_yarn = false;    // see RotaryOptions
  const char* mlp_norm = "ffn_norm";
  MapOp expert_gate = portable::Swiglu{};
};

// A decoder with RMS norms, rotary positions, grouped attention within the file's windows, and in each layer a gated
// MLP or experts.
std::unique_ptr<Model> read_decoder(ModelReader& reader, const DecoderOptions& options);

}  // namespace skerry
