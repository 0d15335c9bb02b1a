// A harness defines exercise(), which may refuse its input with an Error. Any other exception is a fault.
#pragma once

#include <cstdint>
#include <cstdio>
#include <cstdlib>
#include <string_view>

#include "base/error.h"

namespace skerry::fuzz {

void exercise(std::string_view input);

inline void check(bool holds, const char* promise) {
  if (holds) return;
  std::fprintf(stderr, "broken: %s\n", promise);
  std::abort();
}

// An input may have several parts, with a form feed between them.
inline std::string_view take_part(std::string_view& input) {
  const std::string_view part = input.substr(0, input.find('\f'));
  input.remove_prefix(part.size() + (part.size() < input.size() ? 1 : 0));
  return part;
}

// The first byte of an input chooses among its settings.
inline size_t take_choice(std::string_view& input, size_t choices) {
  require(!input.empty(), "the input is empty");
  const auto byte = static_cast<uint8_t>(input[0]);
  input.remove_prefix(1);
  return byte % choices;
}

}  // namespace skerry::fuzz

// NOLINTNEXTLINE(misc-definitions-in-headers): each program is one source file
extern "C" int LLVMFuzzerTestOneInput(const char* bytes, size_t size) {
  try {
    skerry::fuzz::exercise({bytes, size});
  } catch (const skerry::Error&) {
    return 0;  // a refusal is a right answer
  }
  return 0;
}
