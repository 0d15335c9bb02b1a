// A Jinja template, and its variables in JSON.
#include "fuzz/harness.h"
#include "text/jinja/from_json.h"
#include "text/jinja/interpreter.h"

void skerry::fuzz::exercise(std::string_view input) {
  const std::string_view source = take_part(input);
  const jinja::Value variables = jinja::from_json(input.empty() ? "{}" : input);
  const jinja::Budget budget(20'000);  // the usual one would go mostly on endless loops
  const jinja::Text text = jinja::interpret(jinja::parse(source), variables.dict());
  int64_t done = -1;
  for (const auto& [begin, end] : text.foreign_ranges()) {
    check(begin > done && begin < end && end <= text.size(), "the untrusted ranges lie apart and in order");
    done = end;
  }
}
