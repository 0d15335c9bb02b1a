#pragma once

#include <cstdint>
#include <filesystem>

#include "files/metadata.h"

namespace skerry {

// Translates a Hugging Face folder's tokenizer and chat templates into GGUF's tokenizer.* keys, padding the tokens to
// the model's `vocabulary_size`. It does nothing when the folder has no tokenizer files. A tokenizer that those keys
// cannot describe exactly is an Error that names the file and the part.
void add_tokenizer_metadata(const std::filesystem::path& folder, int64_t vocabulary_size, Metadata& metadata);

}  // namespace skerry
