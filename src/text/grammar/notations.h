// The notations that are written as text. A fault in either is an Error that says where it is.
#pragma once

#include <functional>

#include "text/grammar/rules.h"

namespace skerry::grammar {

// llama.cpp's GBNF, without its references to tokens. It gives the rule named root.
Id add_gbnf(Rules& rules, std::string_view source);

// Whole texts that match a regular expression of JSON Schema. `spell` gives the rule for one of some characters.
Id add_pattern(Rules& rules, std::string_view pattern, const std::function<Id(const Characters&)>& spell);

}  // namespace skerry::grammar
