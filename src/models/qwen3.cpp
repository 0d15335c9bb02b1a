// The dense Qwen3 models.
#include "models/architectures.h"
#include "models/decoder.h"

namespace skerry {

std::unique_ptr<Model> read_qwen3(ModelReader& reader) {
  return read_decoder(reader, {.rope_pairs = RopePairs::split_halves, .head_norms = true});
}

}  // namespace skerry
