#pragma once

#include "models/reader.h"

namespace skerry {

// Each value of general.architecture that Skerry runs. NAME.cpp defines read_NAME, with _ for -.
#define SKERRY_ARCHITECTURES(X) \
  X(bert)                       \
  X(gemma3)                     \
  X(gemma4)                     \
  X(gpt2)                       \
  X(gpt_oss)                    \
  X(llama)                      \
  X(qwen2)                      \
  X(qwen3)                      \
  X(qwen35)                     \
  X(qwen35moe)                  \
  X(qwen3moe)                   \
  X(qwen4exp)

#define SKERRY_ENTRY(name) std::unique_ptr<Model> read_##name(ModelReader& reader);
SKERRY_ARCHITECTURES(SKERRY_ENTRY)
#undef SKERRY_ENTRY

}  // namespace skerry
