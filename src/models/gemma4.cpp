// Gemma 4's text models: dense, 26B-A4B, E2B and E4B.
#include "models/architectures.h"
#include "models/gemma.h"

namespace skerry {

std::unique_ptr<Model> read_gemma4(ModelReader& reader) {
  return read_gemma(reader, {.attention_scale = 1, .value_norm = true});
}

}  // namespace skerry
