// Llama, Mistral and SmolLM.
#include "models/architectures.h"
#include "models/decoder.h"

namespace skerry {

std::unique_ptr<Model> read_llama(ModelReader& reader) {
  const bool windowed = reader.find<int64_t>("attention.sliding_window").value_or(0) != 0;
  const int32_t window = windowed ? reader.size("attention.sliding_window") : 0;
  // GGUF reorders the rows of Q and K, so that the checkpoint's split halves become adjacent pairs.
  return read_decoder(reader, {.rope_pairs = RopePairs::adjacent, .window = window});
}

}  // namespace skerry
