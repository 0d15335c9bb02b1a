// gpt-oss. Its sinks, and the biases of its attention and experts, come with the file.
#include "models/architectures.h"
#include "models/decoder.h"

namespace skerry {

std::unique_ptr<Model> read_gpt_oss(ModelReader& reader) {
  return read_decoder(reader, {.rope_pairs = RopePairs::split_halves,
                               .window_period = 2,
                               .exact_yarn = true,
                               .mlp_norm = "post_attention_norm",
                               .expert_gate = portable::SwigluClamped{}});
}

}  // namespace skerry
