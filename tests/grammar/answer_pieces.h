#pragma once

#include "text/answer/parser.h"

namespace skerry {

// All that the parser finds in a text that it is given `piece` bytes at a time.
inline std::vector<AnswerPart> parts_in_pieces(AnswerParser parser, std::string_view text, size_t piece) {
  std::vector<AnswerPart> parts;
  for (size_t at = 0; at < text.size(); at += piece) {
    for (const AnswerPart& part : parser.push(text.substr(at, piece))) append_part(parts, part);
  }
  for (const AnswerPart& part : parser.finish()) append_part(parts, part);
  return parts;
}

}  // namespace skerry
