#pragma once

#include <filesystem>
#include <optional>

#include "files/metadata.h"

namespace skerry {

// How the vectors of a text's tokens become one result. The values are those of GGUF's pooling_type.
enum class TextPooling : uint32_t { mean = 1, first = 2, last = 3, rank = 4 };

TextPooling pooling_named(std::string_view name);  // "mean", "cls" or "last"

std::optional<TextPooling> find_pooling(const Metadata& metadata);
void set_pooling(Metadata& metadata, TextPooling pooling);

// From the modules.json of a sentence-transformers folder, if it is one. A module that cannot be carried is an Error.
void add_pooling_metadata(const std::filesystem::path& folder, Metadata& metadata);

}  // namespace skerry
