#pragma once

#include "models/reader.h"

namespace skerry {

// How Gemma's generations differ.
struct GemmaOptions {
  float attention_scale = 1;
  bool value_norm = false;
};

// A decoder with norms before and after each block, and windowed and global layers that have their own heads and
// rotation. Experts beside the MLP, embeddings for each layer and shared caches come with the file.
std::unique_ptr<Model> read_gemma(ModelReader& reader, const GemmaOptions& options);

}  // namespace skerry
