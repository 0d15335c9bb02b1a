#pragma once

#include <nlohmann/json_fwd.hpp>
#include <string_view>
#include <vector>

#include "files/metadata.h"

namespace skerry {

enum class TokenizerFamily { byte_level, sentencepiece, wordpiece };

// Recognises tokenizer.json's normalizer, pre-tokenizer and model, and sets the keys that describe them. An
// arrangement that the keys cannot describe is an Error.
TokenizerFamily add_pipeline_metadata(const nlohmann::json& tokenizer, Metadata& metadata);

// The steps of a stage, out of any Sequence, which lists them under `list_key`.
std::vector<const nlohmann::json*> pipeline_steps(const nlohmann::json& stage, std::string_view list_key);

}  // namespace skerry
