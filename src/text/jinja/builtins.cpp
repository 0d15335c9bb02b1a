#include "text/jinja/builtins.h"

#include <algorithm>
#include <cmath>
#include <numeric>

#include "base/error.h"
#include "text/jinja/operators.h"

namespace skerry::jinja {

void Arguments::bind(std::span<const Parameter> parameters, std::span<Value> values) const {
  require(positional.size() <= parameters.size(), "expected at most {} arguments, got {}", parameters.size(),
          positional.size());
  const auto open = parameters.subspan(positional.size());
  for (const Dict::Entry& entry : named.entries()) {
    require(std::ranges::count(open, entry.key.view(), &Parameter::name) != 0,
            "the argument '{:.100}' is unknown or given twice", entry.key.view());
  }
  std::ranges::copy(positional, values.begin());
  for (size_t i = positional.size(); i < parameters.size(); ++i) {
    const Value* given = named.entries().empty() ? nullptr : named.find(Text(parameters[i].name));
    require(given != nullptr || parameters[i].fallback, "the argument '{}' is missing", parameters[i].name);
    values[i] = given != nullptr ? *given : *parameters[i].fallback;
  }
}

Value Arguments::only(std::string_view name, std::optional<Value> fallback) const {
  return bind({{name, std::move(fallback)}})[0];
}

Value Arguments::bundle() const {
  List all(List::Flavor::tuple);
  for (const Value& value : positional) all.push(value);
  if (!named.entries().empty()) all.push(named);
  return all;
}

std::vector<int64_t> sorted_order(int64_t count, const std::function<Value(int64_t)>& key, bool reverse) {
  List keys;
  for (int64_t i = 0; i < count; ++i) keys.push(key(i));
  std::vector<int64_t> order(count);
  std::iota(order.begin(), order.end(), 0);
  std::ranges::stable_sort(order,
                           [&](int64_t a, int64_t b) { return less(keys[reverse ? b : a], keys[reverse ? a : b]); });
  return order;
}

int64_t truncate(double number) {
  require(std::abs(number) < 0x1p63, "{} does not fit a whole number of 64 bits", number);
  return static_cast<int64_t>(number);
}

const Text* optional_text(const Value& value) { return value.is(Kind::none) ? nullptr : &value.text(); }

}  // namespace skerry::jinja
