#pragma once

#include "text/answer/calls.h"

namespace skerry {

struct AnswerPart {
  enum Kind { reasoning, content, call };

  Kind kind = content;
  std::string text;
  ToolCall tool_call;
};

// Adds a part, or lengthens the last one where both are the same kind of text.
void append_part(std::vector<AnswerPart>& parts, AnswerPart part);

// Takes an answer apart as it streams. Any bytes will do: what cannot be parsed is content. The result does not depend
// on how the text is cut up. A call comes out whole, as soon as it is known to be one.
class AnswerParser {
 public:
  // Without tools there are no calls. They must outlive the parser.
  AnswerParser(const AnswerFormat& format, Reasoning start, std::span<const Tool> tools);

  std::vector<AnswerPart> push(std::string_view text);
  std::vector<AnswerPart> finish();

  bool is_reasoning() const { return mode_ == Mode::reasoning; }

 private:
  enum class Mode { start, header, reasoning, content, call, after_call };

  // Each gives whether there may be more to do with the text at hand.
  bool read_start();
  bool read_header();
  bool read_text();
  bool read_call();
  bool read_after_call();

  std::vector<AnswerPart> read();
  bool may_become(std::string_view marker) const;
  void begin(Mode mode);
  void begin_call(size_t opener_size);
  void emit(AnswerPart::Kind kind, size_t size);
  bool is_harmony() const { return format_.syntax == CallSyntax::harmony; }

  AnswerFormat format_;
  std::span<const Tool> tools_;
  Mode mode_;
  std::string buffer_;
  std::string space_;  // held back, since none is kept next to a marker
  bool drops_space_ = false, has_content_ = false, finished_ = false;
  CallScanner scanner_;
  size_t opener_size_ = 0;
  std::vector<AnswerPart> parts_;
};

}  // namespace skerry
