#pragma once

#include "models/reader.h"

namespace skerry {

// How the members of Llama's family differ.
struct DecoderOptions {
  RopePairs rope_pairs = RopePairs::adjacent;
  bool head_norms = false;  // an RMS norm on each head of the queries and keys
  int32_t window = 0;
};

// A dense decoder with RMS norms, rotary positions, grouped attention and gated MLPs.
std::unique_ptr<Model> read_decoder(ModelReader& reader, const DecoderOptions& options);

}  // namespace skerry
