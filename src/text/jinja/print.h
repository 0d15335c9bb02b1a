#pragma once

#include <optional>

#include "text/jinja/value.h"

// Values as text, spelled as Python spells them.
namespace skerry::jinja {

// str(), except that an undefined value is empty.
void print(Text& out, const Value& value);
Text to_text(const Value& value);
Text repr(const Value& value);

struct JsonStyle {
  bool ascii_only = false;
  bool sort_keys = false;
  std::optional<Text> indent;  // all on one line without it
  Text item_separator{", "};
  Text key_separator{": "};
};

Text to_json(const Value& value, const JsonStyle& style);

// `pattern % values` and `pattern.format(arguments)`.
Text format_percent(const Text& pattern, const Value& values);
Text format_braces(const Text& pattern, const Arguments& arguments);

}  // namespace skerry::jinja
