// What the library and the command line share.
#pragma once

#include "skerry/language_model.h"

namespace skerry {

// `for_grammars` arranges the vocabulary while the weights load, which the first grammar would otherwise wait for.
std::unique_ptr<Engine> load_engine(std::string_view model, const LoadOptions& options, bool for_grammars = false);

// The prompt that continues a text. An empty one starts from BOS.
std::vector<Token> continuation_tokens(const Tokenizer& tokenizer, std::string_view text, bool parse_control);

}  // namespace skerry
