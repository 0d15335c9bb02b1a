// Tokenizing takes many times a text's size in memory, and a body may hold a text far longer than any context.
#pragma once

#include "text/tokenizer/tokenizer.h"

namespace skerry::server {

// The text itself, unless it is megabytes long and has a start with well over `limit` tokens: then that start.
std::string_view at_most_enough(const Tokenizer& tokenizer, std::string_view text, int64_t limit);

// Throws prompt_too_long() for a text that at_most_enough() would cut.
void refuse_far_too_long(const Tokenizer& tokenizer, std::string_view text, int context);

// `partly` says that only the start of the prompt was counted.
[[noreturn]] void prompt_too_long(int64_t tokens, int context, bool partly = false);

}  // namespace skerry::server
