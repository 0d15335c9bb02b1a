#include "server/task.h"

#include <algorithm>
#include <random>

namespace skerry::server {

std::string Answer::text(AnswerPart::Kind kind) const {
  std::string joined;
  for (const AnswerPart& part : parts) {
    if (part.kind == kind) joined += part.text;
  }
  return joined;
}

Usage Reply::usage() const {
  Usage total{.prompt = prompt_tokens};
  for (const Answer& answer : answers) {
    const Usage& own = answer.usage;
    if (answer.index % (answers.size() / prompts.size()) == 0) total.cached += own.cached;
    total.generated += own.generated;
    total.drafted += own.drafted;
    total.accepted += own.accepted;
    total.reasoning += own.reasoning;
    total.prompt_seconds = std::max(total.prompt_seconds, own.prompt_seconds);
    total.generation_seconds = std::max(total.generation_seconds, own.generation_seconds);
  }
  return total;
}

std::string random_id(int length) {
  constexpr std::string_view kLetters = "0123456789abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ";
  thread_local std::mt19937_64 random([] {
    std::random_device source;
    return uint64_t{source()} << 32 | source();
  }());
  std::string id(length, ' ');
  for (char& letter : id) letter = kLetters[random() % kLetters.size()];
  return id;
}

}  // namespace skerry::server
