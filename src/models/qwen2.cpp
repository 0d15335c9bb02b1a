// Qwen2 and Qwen2.5. Their biases on Q, K and V come with the file.
#include "models/architectures.h"
#include "models/decoder.h"

namespace skerry {

std::unique_ptr<Model> read_qwen2(ModelReader& reader) {
  return read_decoder(reader, {.rope_pairs = RopePairs::split_halves});
}

}  // namespace skerry
