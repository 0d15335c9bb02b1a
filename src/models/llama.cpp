// Llama, Mistral, Mixtral and SmolLM.
#include "models/architectures.h"
#include "models/decoder.h"

namespace skerry {

std::unique_ptr<Model> read_llama(ModelReader& reader) {
  // GGUF reorders the rows of Q and K, so that the checkpoint's split halves become adjacent pairs.
  return read_decoder(reader, {.rope_pairs = RopePairs::adjacent});
}

}  // namespace skerry
