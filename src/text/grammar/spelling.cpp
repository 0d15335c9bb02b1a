#include "text/grammar/spelling.h"

#include <fmt/format.h>

#include "text/grammar/notations.h"

namespace skerry::grammar {
namespace {

// The amount of white space is bounded, or a model could write it without end. A surrogate comes only in a pair.
constexpr std::string_view kSpace = R"( ?|\n[ \t]{0,32})";
constexpr std::string_view kJsonCharacter =
    R"([^"\\\x00-\x1F]|\\["\\/bfnrt]|\\u(([0-9a-cA-CefEF][0-9a-fA-F]|[dD][0-7])[0-9a-fA-F]{2}|)"
    R"([dD][89abAB][0-9a-fA-F]{2}\\u[dD][c-fC-F][0-9a-fA-F]{2}))";

Id add_plain_pattern(Rules& rules, std::string_view pattern) {
  return add_pattern(rules, pattern, [&](const Characters& characters) { return rules.character(characters); });
}

const std::string& parameter_end() {
  static const std::string end = fmt::format("\n{}", kParameterClose);
  return end;
}

}  // namespace

Spelling::Spelling(Rules& rules)
    : rules_(rules),
      space_(add_plain_pattern(rules, kSpace)),
      comma_(rules.sequence({rules.text(","), space_})),
      bare_comma_(rules.text(",")),
      colon_(add_plain_pattern(rules, ": ?")),
      json_character_(add_plain_pattern(rules, kJsonCharacter)),
      raw_character_(character(Style::gemma, Characters().complement())) {}

Id Spelling::character(Style style, const Characters& characters) {
  // A raw string has no escapes, and so could spell its own end.
  if (style != Style::json) return rules_.character(characters.without({{{'<', '<'}}}));
  std::vector<Id> choices{rules_.character(characters.without({{{0, 0x1F}, {'"', '"'}, {'\\', '\\'}}}))};
  for (const char special : std::string_view("\"\\\n\r\t")) {
    if (characters.contains(special)) choices.push_back(rules_.text(Json(std::string(1, special)).dump().substr(1, 2)));
  }
  return rules_.choice(std::move(choices));
}

Id Spelling::string(Style style, Id characters) {
  if (style == Style::parameter) return closed(style, characters);
  const Id quote = style == Style::gemma ? rules_.marker(kGemmaQuote) : rules_.text("\"");
  return rules_.sequence({quote, characters, quote});
}

Id Spelling::any_string(Style style) {
  if (style == Style::parameter) return rules_.until(kParameterClose, rules_.text("\n"));
  if (style == Style::json) return string(style, rules_.repeat(json_character_));
  return rules_.sequence({rules_.marker(kGemmaQuote), rules_.until(kGemmaQuote, Rules::kEmpty)});
}

Id Spelling::key(Style style, std::string_view name) {
  if (style == Style::arguments) return rules_.text(fmt::format("{}{}>\n", kParameterOpen, name));
  if (style == Style::gemma) return rules_.text(fmt::format("{}:", name));
  return rules_.sequence({rules_.text(Json(name).dump()), colon_});
}

Id Spelling::any_key(Style style) {
  if (style == Style::json) return rules_.sequence({any_string(style), colon_});
  return add_plain_pattern(rules_,
                           style == Style::gemma ? R"([\w-]+:)" : fmt::format(R"({}[\w-]+>\n)", kParameterOpen));
}

Id Spelling::enclosed(Style style, std::string_view brackets, Id inner) {
  if (style == Style::arguments) return inner;
  return rules_.sequence(
      {rules_.text(brackets.substr(0, 1)), space(style), inner, space(style), rules_.text(brackets.substr(1))});
}

Id Spelling::closed(Style style, Id value) {
  return style == Style::parameter ? rules_.sequence({value, rules_.text(parameter_end() + "\n")}) : value;
}

Id Spelling::constant(Style style, const Json& value) {
  if (value.is_string() && style != Style::json) return string(style, rules_.text(value.text()));
  if (style == Style::parameter) return closed(style, constant(Style::json, value));
  if (!value.is_array() && !value.is_object()) return rules_.text(value.dump());
  std::vector<Id> parts;
  for (size_t i = 0; i < value.size(); ++i) {
    if (i > 0) parts.push_back(comma(style));
    if (value.is_object()) parts.push_back(key(style, value.keys()[i]));
    parts.push_back(constant(style == Style::arguments ? Style::parameter : style, value.items()[i]));
  }
  return enclosed(style, value.is_object() ? "{}" : "[]", rules_.sequence(std::move(parts)));
}

}  // namespace skerry::grammar
