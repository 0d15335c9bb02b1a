#include "text/text_stream.h"

#include <algorithm>
#include <utility>

#include "text/tokenizer/utf8.h"

namespace skerry {

TextStream::StopMatcher::StopMatcher(std::string stop) : text(std::move(stop)), borders(text.size()) {
  for (size_t i = 1; i < text.size(); ++i) borders[i] = advance(borders[i - 1], text[i]);
}

size_t TextStream::StopMatcher::advance(size_t length, char byte) const {
  while (length > 0 && text[length] != byte) length = borders[length - 1];
  return text[length] == byte ? length + 1 : 0;
}

TextStream::TextStream(const Tokenizer& tokenizer, const TextStreamOptions& options)
    : tokenizer_(tokenizer),
      drop_space_(options.starts_text && tokenizer.adds_space_prefix()),
      show_control_(options.show_control),
      shown_(options.shown) {
  for (const std::string& stop : options.stop) {
    // Part of a character, as a stop string, would cut the text inside one.
    if (!stop.empty()) stops_.emplace_back(to_valid_utf8(stop));
  }
}

std::string TextStream::push(Token token) {
  std::string_view bytes = tokenizer_.bytes(token);
  if (stopped() || bytes.empty()) return {};
  if (!show_control_ && tokenizer_.is_control(token) && std::ranges::count(shown_, token) == 0)
    return pass_hidden(bytes);
  if (std::exchange(drop_space_, false) && bytes.starts_with(' ')) bytes.remove_prefix(1);
  if (bytes.empty()) return {};

  const std::string text = partial_character_.append(bytes);
  const Utf8Character last = last_character(text);
  const size_t whole = text.size() - (last.status == Utf8Character::cut_short ? last.size : 0);
  partial_character_ = text.substr(whole);
  return release(to_valid_utf8(text.substr(0, whole)));
}

std::string TextStream::finish() {
  if (stopped()) return {};
  const std::string text = release(to_valid_utf8(std::exchange(partial_character_, {})));
  for (StopMatcher& stop : stops_) stop.matched = 0;
  return text + std::exchange(held_, {});
}

std::string_view TextStream::stop_string() const {
  return stopped_by_ ? std::string_view(stops_[*stopped_by_].text) : std::string_view();
}

std::string TextStream::pass_hidden(std::string_view spelling) {
  const auto stop = std::ranges::find(stops_, spelling, &StopMatcher::text);
  if (stop == stops_.end()) return {};
  std::string text = finish();
  if (!stopped()) stopped_by_ = stop - stops_.begin();
  return text;
}

std::string TextStream::release(std::string_view text) {
  for (const char byte : text) {
    held_ += byte;
    for (size_t i = 0; i < stops_.size(); ++i) {
      StopMatcher& stop = stops_[i];
      stop.matched = stop.advance(stop.matched, byte);
      if (stop.matched == stop.text.size() && stop.matched > stop_string().size()) stopped_by_ = i;
    }
    if (stopped()) {
      held_.resize(held_.size() - stop_string().size());
      return std::exchange(held_, {});
    }
  }
  size_t undecided = 0;
  for (const StopMatcher& stop : stops_) undecided = std::max(undecided, stop.matched);
  std::string settled = held_.substr(0, held_.size() - undecided);
  held_.erase(0, settled.size());
  return settled;
}

}  // namespace skerry
