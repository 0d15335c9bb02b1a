#pragma once

#include <span>

#include "text/answer/format.h"
#include "text/grammar/grammar.h"

namespace skerry {

// What a request asks of an answer's form. Reasoning may come first, and is free.
struct AnswerDemands {
  enum class Calls { allowed, none, required };

  Json schema;  // null for none
  std::string gbnf;
  Calls calls = Calls::allowed;
  std::string only_tool;  // the one that must be called
  bool parallel_calls = true;
};

// Null where the answer is free. A call obeys its tool's schema if calls are required or if any tool is strict.
std::shared_ptr<Grammar> answer_grammar(GrammarCache& cache, const AnswerFormat& format, Reasoning start,
                                        std::span<const Tool> tools, const AnswerDemands& demands);

}  // namespace skerry
