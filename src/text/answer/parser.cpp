#include "text/answer/parser.h"

#include <utility>

namespace skerry {
namespace {

constexpr std::string_view kSpace = " \t\r\n";
constexpr size_t kNowhere = std::string_view::npos, kLongestHeader = 256;

size_t leading_space(std::string_view text) { return std::min(text.find_first_not_of(kSpace), text.size()); }

}  // namespace

void append_part(std::vector<AnswerPart>& parts, AnswerPart part) {
  if (!parts.empty() && parts.back().kind == part.kind && part.kind != AnswerPart::call) {
    parts.back().text += part.text;
  } else {
    parts.push_back(std::move(part));
  }
}

AnswerParser::AnswerParser(const AnswerFormat& format, Reasoning start, std::span<const Tool> tools)
    : format_(format), tools_(tools), mode_(Mode::content), scanner_(format.syntax) {
  if (start == Reasoning::open) begin(Mode::reasoning);
  if (start == Reasoning::possible && !format.reasoning_open.empty()) mode_ = is_harmony() ? Mode::header : Mode::start;
}

std::vector<AnswerPart> AnswerParser::push(std::string_view text) {
  buffer_ += text;
  return read();
}

std::vector<AnswerPart> AnswerParser::finish() {
  finished_ = true;
  std::vector<AnswerPart> parts = read();
  if (!space_.empty() && mode_ != Mode::reasoning) append_part(parts, {.text = std::exchange(space_, {})});
  return parts;
}

std::vector<AnswerPart> AnswerParser::read() {
  for (bool more = true; more && !buffer_.empty();) {
    more = mode_ == Mode::start        ? read_start()
           : mode_ == Mode::header     ? read_header()
           : mode_ == Mode::call       ? read_call()
           : mode_ == Mode::after_call ? read_after_call()
                                       : read_text();
  }
  return std::exchange(parts_, {});
}

bool AnswerParser::may_become(std::string_view marker) const {
  return !finished_ && buffer_.size() < marker.size() && marker.starts_with(buffer_);
}

void AnswerParser::begin(Mode mode) {
  mode_ = mode;
  space_.clear();
  drops_space_ = true;
}

void AnswerParser::begin_call(size_t opener_size) {
  mode_ = Mode::call;
  opener_size_ = opener_size;
  scanner_ = CallScanner(format_.syntax);
}

void AnswerParser::emit(AnswerPart::Kind kind, size_t size) {
  std::string_view text = std::string_view(buffer_).substr(0, size);
  if (drops_space_) text.remove_prefix(leading_space(text));
  const bool holds_space = kind == AnswerPart::reasoning || !tools_.empty();
  const std::string_view shown = holds_space ? text.substr(0, text.find_last_not_of(kSpace) + 1) : text;
  if (!shown.empty()) {
    append_part(parts_, {kind, std::exchange(space_, {}).append(shown)});
    drops_space_ = false;
    has_content_ |= kind == AnswerPart::content;
  }
  space_ += text.substr(shown.size());
  buffer_.erase(0, size);
}

bool AnswerParser::read_start() {
  space_ += buffer_.substr(0, leading_space(buffer_));
  buffer_.erase(0, leading_space(buffer_));
  if (buffer_.empty() || may_become(format_.reasoning_open)) return false;
  mode_ = Mode::content;
  if (buffer_.starts_with(format_.reasoning_open)) {
    buffer_.erase(0, format_.reasoning_open.size());
    begin(Mode::reasoning);
  }
  return true;
}

bool AnswerParser::read_header() {
  const std::string_view window = std::string_view(buffer_).substr(0, kLongestHeader);
  const size_t end = window.find(markers::kMessage);
  if (end == kNowhere) {
    if (!finished_ && window.size() < kLongestHeader) return false;
    mode_ = Mode::content;
    return true;
  }
  const std::string_view header = window.substr(0, end);
  if (header.find(markers::kRecipient) != kNowhere && !tools_.empty()) {
    begin_call(end + markers::kMessage.size());
    return true;
  }
  header.find(format_.reasoning_open) != kNowhere ? begin(Mode::reasoning) : void(mode_ = Mode::content);
  buffer_.erase(0, end + markers::kMessage.size());
  return true;
}

bool AnswerParser::read_text() {
  const bool closes = mode_ == Mode::reasoning || is_harmony();
  const bool is_bare = !closes && format_.syntax == CallSyntax::bare_json;
  std::string_view marker = closes ? format_.reasoning_close : tools_.empty() ? "" : format_.call_open;
  // At the very start, a bare call may be spaced or ordered in any way.
  if (is_bare && !tools_.empty() && !has_content_ && trimmed(buffer_).starts_with('{')) marker = "{";

  const AnswerPart::Kind kind = mode_ == Mode::reasoning ? AnswerPart::reasoning : AnswerPart::content;
  const size_t found = marker.empty() ? kNowhere : buffer_.find(marker);
  if (found == kNowhere) {
    size_t undecided = finished_ ? 0 : marker.size();
    while (!buffer_.ends_with(marker.substr(0, undecided))) --undecided;
    emit(kind, buffer_.size() - undecided);
    return false;
  }
  emit(kind, found);
  if (closes) {
    buffer_.erase(0, marker.size());
    begin(is_harmony() ? Mode::header : Mode::content);
  } else {
    begin_call(is_bare ? 0 : marker.size());
  }
  return true;
}

bool AnswerParser::read_call() {
  const std::string_view text = buffer_;
  const std::optional<size_t> size = scanner_.scan(text.substr(opener_size_));
  if (!size && !finished_) return false;
  const size_t start = is_harmony() ? 0 : opener_size_, end = size ? opener_size_ + *size : text.size();
  std::vector<ToolCall> calls;
  if (size > 0) calls = read_calls(format_.syntax, text.substr(start, end - start), tools_);
  if (calls.empty()) {
    emit(AnswerPart::content, end);
    mode_ = Mode::content;
    return true;
  }
  for (ToolCall& call : calls) parts_.push_back({.kind = AnswerPart::call, .tool_call = std::move(call)});
  buffer_.erase(0, end);
  begin(Mode::after_call);
  return true;
}

bool AnswerParser::read_after_call() {
  buffer_.erase(0, leading_space(buffer_));
  const std::string_view close = format_.call_close;
  if (buffer_.empty() || may_become(close)) return false;
  // The answer may have been cut off within the marker.
  if (buffer_.starts_with(close) || close.starts_with(buffer_)) buffer_.erase(0, close.size());
  mode_ = is_harmony() ? Mode::header : Mode::content;
  return true;
}

}  // namespace skerry
