// Finds where a tool call ends, and reads it.
#pragma once

#include <optional>
#include <span>

#include "text/answer/format.h"

namespace skerry {

// Is given the text after a call's opening marker, again and again as it grows, and looks at each byte once.
class CallScanner {
 public:
  explicit CallScanner(CallSyntax syntax) : syntax_(syntax) {}

  // The call's length once that is known, or 0 as soon as the text cannot be a call.
  std::optional<size_t> scan(std::string_view text);

 private:
  std::optional<size_t> scan_json(std::string_view text);
  std::optional<size_t> scan_markup(std::string_view text, std::string_view lead, std::string_view quote,
                                    std::string_view unquote, std::string_view end);

  CallSyntax syntax_;
  size_t at_ = 0;
  int depth_ = 0;
  bool begun_ = false, quoted_ = false;
};

// The calls in what the scanner has found, or none if it is malformed. For harmony it begins with the header.
std::vector<ToolCall> read_calls(CallSyntax syntax, std::string_view text, std::span<const Tool> tools);

}  // namespace skerry
