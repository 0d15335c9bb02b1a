#include "text/jinja/template.h"

#include <algorithm>

#include "base/error.h"
#include "text/jinja/interpreter.h"

namespace skerry::jinja {
namespace {

// The allowance grows with the input, so an endless template is stopped soon while a long conversation still renders.
// It is generous for each value because some templates scan the whole conversation for each message.
constexpr int64_t kBaseSteps = 10'000'000;
constexpr int64_t kStepsPerValue = 10'000;
constexpr int64_t kStepsPerByte = 20;
constexpr int64_t kMostSteps = 500'000'000;

int64_t allowance(const Value& value);

int64_t allowance(const Dict& dict) {
  int64_t steps = 0;
  for (const Dict::Entry& entry : dict.entries()) steps += allowance(entry.value);
  return steps;
}

int64_t allowance(const Value& value) {
  int64_t steps = kStepsPerValue;
  if (value.is(Kind::string)) steps += kStepsPerByte * std::ssize(value.view());
  if (value.is(Kind::dict)) steps += allowance(value.dict());
  for (int64_t i = 0; value.is(Kind::list) && i < value.list().size(); ++i) steps += allowance(value.list()[i]);
  return steps;
}

}  // namespace

Budget budget_to_parse(std::string_view source) {
  require(source.size() <= kMaxSourceBytes, "it is longer than the limit of {} MiB", kMaxSourceBytes >> 20);
  return Budget(kBaseSteps);
}

Budget budget_to_render(const Dict& variables) {
  return Budget(std::min(kBaseSteps + allowance(variables), kMostSteps));
}

Template::Template(std::string_view source) {
  const Budget budget = budget_to_parse(source);
  program_ = std::make_shared<const Body>(parse(source));
}

Text Template::render(const Dict& variables) const {
  const Budget budget = budget_to_render(variables);
  return interpret(*program_, variables);
}

}  // namespace skerry::jinja
