#pragma once

#include <compare>
#include <optional>

#include "text/grammar/rules.h"

namespace skerry::grammar {

struct NumberRange {
  struct Bound {
    double value;
    bool exclusive;
    auto operator<=>(const Bound&) const = default;
  };

  std::optional<Bound> least, most;
  bool whole = false;

  auto operator<=>(const NumberRange&) const = default;

  bool bounds_allow(double x) const {
    return (!least || x > least->value || (x == least->value && !least->exclusive)) &&
           (!most || x < most->value || (x == most->value && !most->exclusive));
  }
};

// JSON's numbers within the range. They have at most 18 digits before the point, and if bounded at most 9 after it.
Id add_number(Rules& rules, const NumberRange& range);

}  // namespace skerry::grammar
