#pragma once

#include "models/reader.h"

namespace skerry {

// How the members of Llama's family differ.
struct DecoderOptions {
  RopePairs rope_pairs = RopePairs::adjacent;
  bool head_norms = false;  // an RMS norm on each head of the queries and keys
};

// A dense decoder with RMS norms, rotary positions, gated MLPs, and grouped attention within the file's window.
std::unique_ptr<Model> read_decoder(ModelReader& reader, const DecoderOptions& options);

}  // namespace skerry
