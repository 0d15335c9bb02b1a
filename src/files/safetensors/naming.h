#pragma once

#include "files/safetensors/family.h"

namespace skerry::safetensors {

// False for what a family leaves out, and for the tables that older checkpoints saved although the config gives them.
bool is_used(const Family& family, std::string_view name);

// Adds a checkpoint's tensors under GGUF's names, in GGUF's layout and in the order of their use.
void add_tensors(const Family& family, std::vector<FileTensor> stored, ModelFile& model);

}  // namespace skerry::safetensors
