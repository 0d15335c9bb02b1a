#include "server/long_text.h"

#include <fmt/format.h>

#include "server/http.h"

namespace skerry::server {
namespace {

constexpr size_t kAlwaysCountedBytes = size_t{4} << 20, kSliceBytes = size_t{256} << 10;

}  // namespace

std::string_view at_most_enough(const Tokenizer& tokenizer, std::string_view text, int64_t limit) {
  if (text.size() <= kAlwaysCountedBytes) return text;
  // Each cut may add a few tokens, which the margin covers many times over.
  size_t end = 0;
  for (int64_t tokens = 0; end < text.size() && tokens < 2 * limit + 4096; end += kSliceBytes) {
    tokens += std::ssize(tokenizer.encode(text.substr(end, kSliceBytes), {.parse_control = true}));
  }
  return text.substr(0, end);
}

void refuse_far_too_long(const Tokenizer& tokenizer, std::string_view text, int context) {
  const std::string_view start = at_most_enough(tokenizer, text, context);
  if (start.size() < text.size()) {
    prompt_too_long(std::ssize(tokenizer.encode(start, {.parse_control = true})), context, true);
  }
}

// Agents look for these words, and then shorten their conversation.
void prompt_too_long(int64_t tokens, int context, bool partly) {
  throw HttpError(400,
                  fmt::format("prompt is too long: {} tokens > {} maximum context length{}", tokens, context,
                              partly ? ", in its start alone" : ""),
                  {{"code", "context_length_exceeded"}, {"n_prompt_tokens", tokens}, {"n_ctx", context}});
}

}  // namespace skerry::server
