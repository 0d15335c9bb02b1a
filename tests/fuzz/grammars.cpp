// A schema or a GBNF grammar, and then bytes that steer a walk through it.
#include "fuzz/harness.h"
#include "text/grammar/automaton.h"
#include "text/grammar/notations.h"
#include "text/grammar/schema.h"

void skerry::fuzz::exercise(std::string_view input) {
  using grammar::Automaton;
  const auto style = static_cast<grammar::Style>(take_choice(input, 3));
  const std::string_view source = take_part(input);
  const bool is_schema = source.starts_with('{');
  grammar::Rules rules;
  rules.root = is_schema ? add_schema(rules, Json::parse(source), {style, style != grammar::Style::json})
                         : add_gbnf(rules, source);
  Automaton automaton(std::move(rules));
  grammar::State state = Automaton::kStart;
  std::string text;
  for (uint8_t byte : input.substr(0, 100)) {
    if (!automaton.continues(state)) break;
    for (int tried = 1; automaton.next(state, byte) == Automaton::kDead; ++byte) {
      check(tried++ < 256, "a state that continues takes some byte");
    }
    state = automaton.next(state, byte);
    text += static_cast<char>(byte);
  }
  check(automaton.accepts(state) || automaton.continues(state), "no walk comes to a dead end");
  if (is_schema && style == grammar::Style::json && automaton.accepts(state)) {
    check(Json::try_parse(text).has_value(), "what a schema accepts is JSON");
  }
}
