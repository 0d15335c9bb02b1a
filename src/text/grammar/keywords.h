// What the keywords of JSON Schema say, apart from any rules.
#pragma once

#include <string>
#include <utility>

#include "text/grammar/numbers.h"
#include "text/json.h"

namespace skerry::grammar {

using Schemas = std::vector<const Json*>;  // that one value must all obey

// What a $ref names within `root`, or null.
const Json* resolve_reference(const Json& root, std::string_view reference);

// Empty for a format that only annotates, as the standard lets any do.
std::string format_pattern(std::string_view format);

NumberRange number_range(const Schemas& schemas, bool whole);

// The least and the most, by a pair of keywords such as minItems and maxItems.
std::pair<int, int> counts(const Schemas& schemas, std::string_view least_key, std::string_view most_key);

}  // namespace skerry::grammar
