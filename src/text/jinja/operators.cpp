#include "text/jinja/operators.h"

#include <algorithm>
#include <cmath>

#include "base/error.h"
#include "text/jinja/access.h"
#include "text/jinja/print.h"
#include "text/jinja/strings.h"

namespace skerry::jinja {
namespace {

using Wide = __int128_t;

Value narrow(Wide number) {
  require(number == static_cast<int64_t>(number), "a whole number grows past the limit of 64 bits");
  return static_cast<int64_t>(number);
}

bool both(Kind kind, const Value& left, const Value& right) { return left.is(kind) && right.is(kind); }
bool both_whole(const Value& left, const Value& right) { return left.is_whole() && right.is_whole(); }
bool same_sequence_type(const Value& left, const Value& right) {
  return both(Kind::list, left, right) && left.list().flavor() == right.list().flavor();
}

[[noreturn]] void reject_operands(std::string_view operation, const Value& left, const Value& right) {
  left.require_defined();
  right.require_defined();
  fail("cannot {} values of types {} and {}", operation, left.type_name(), right.type_name());
}

// How many items the two lists have in common at the start.
int64_t common_prefix(const List& left, const List& right) {
  int64_t count = 0;
  while (count < left.size() && count < right.size() && equal(left[count], right[count])) ++count;
  return count;
}

void extend(List& list, const List& more) {
  for (int64_t i = 0; i < more.size(); ++i) list.push(more[i]);
}

bool is_growable(const Value& value) { return value.is(Kind::list) && value.list().flavor() <= List::Flavor::tuple; }

Value concatenate(const Value& left, const Value& right) {
  Text result;
  print(result, left);
  print(result, right);
  return result;
}

Value subtract(const Value& left, const Value& right) {
  if (both_whole(left, right)) return narrow(Wide{left.integer()} - right.integer());
  return left.real() - right.real();
}

Value multiply(const Value& left, const Value& right) {
  if (both_whole(left, right)) return narrow(Wide{left.integer()} * right.integer());
  if (left.is_number() && right.is_number()) return left.real() * right.real();
  if (left.is_whole()) return multiply(right, left);
  if (left.is(Kind::string)) {
    Text result;
    result.append_repeated(left.text(), right.integer());
    return result;
  }
  if (!is_growable(left)) reject_operands("multiply", left, right);
  List result(left.list().flavor());
  for (int64_t i = right.integer(); i > 0 && left.truthy(); --i) extend(result, left.list());
  return result;
}

Value divide(const Value& left, const Value& right) {
  require(right.real() != 0, "division by zero");
  return left.real() / right.real();
}

Value number_modulo(const Value& left, const Value& right) {
  require(right.real() != 0, "division by zero");
  if (both_whole(left, right)) {
    const Wide divisor = right.integer();
    return narrow((left.integer() % divisor + divisor) % divisor);
  }
  const double rest = std::fmod(left.real(), right.real());
  if (rest == 0) return std::copysign(0.0, right.real());
  return (rest < 0) != (right.real() < 0) ? rest + right.real() : rest;
}

Value floor_divide(const Value& left, const Value& right) {
  const Value rest = number_modulo(left, right);
  if (both_whole(left, right)) return narrow((Wide{left.integer()} - rest.integer()) / right.integer());
  return std::round((left.real() - rest.real()) / right.real());
}

Value power(const Value& left, const Value& right) {
  require(left.real() != 0 || right.real() >= 0, "division by zero");
  if (!both_whole(left, right) || right.integer() < 0) return std::pow(left.real(), right.real());
  // Past 64 factors the result has overflowed, or the base is 0 or ±1 and only the parity counts.
  Value result = 1;
  for (int64_t i = std::min(right.integer(), 64 + right.integer() % 2); i > 0; --i) result = multiply(result, left);
  return result;
}

}  // namespace

bool equal(const Value& left, const Value& right) {
  spend_bytes(64);
  if (both(Kind::string, left, right)) {
    if (left.view().size() != right.view().size()) return false;
    spend_bytes(left.view().size());
    return left.view() == right.view();
  }
  if (both_whole(left, right)) return left.integer() == right.integer();
  if (left.is_number() && right.is_number()) return left.real() == right.real();
  if (left.is_same(right) || both(Kind::undefined, left, right)) return true;
  if (same_sequence_type(left, right)) {
    return left.list().size() == right.list().size() && common_prefix(left.list(), right.list()) == left.list().size();
  }
  if (!both(Kind::dict, left, right) || left.dict().entries().size() != right.dict().entries().size()) return false;
  return std::ranges::all_of(left.dict().entries(), [&](const Dict::Entry& entry) {
    const Value* other = right.dict().find(entry.key);
    return other != nullptr && equal(entry.value, *other);
  });
}

bool less(const Value& left, const Value& right) {
  spend_steps(1);
  if (both_whole(left, right)) return left.integer() < right.integer();
  if (left.is_number() && right.is_number()) return left.real() < right.real();
  if (both(Kind::string, left, right)) {
    spend_bytes(std::min(left.view().size(), right.view().size()));
    return left.view() < right.view();
  }
  if (!same_sequence_type(left, right)) reject_operands("compare", left, right);
  const int64_t same = common_prefix(left.list(), right.list());
  if (same == right.list().size()) return false;
  return same == left.list().size() || less(left.list()[same], right.list()[same]);
}

bool contains(const Value& container, const Value& item) {
  if (container.is(Kind::string)) return find_bytes(container.view(), item.view()) != std::string_view::npos;
  if (container.is(Kind::dict)) return container.dict().find(item) != nullptr;
  const Iterator next = iterate(container);
  while (const auto candidate = next()) {
    if (equal(*candidate, item)) return true;
  }
  return false;
}

Value add(const Value& left, const Value& right) {
  if (both(Kind::string, left, right)) {
    if (!left.is_markup() && !right.is_markup()) return concatenate(left, right);
    Text result;
    for (const Value* side : {&left, &right})
      result.append(side->is_markup() ? side->text() : escape_html(side->text()));
    return Value::markup(std::move(result));
  }
  if (both_whole(left, right)) return narrow(Wide{left.integer()} + right.integer());
  if (left.is_number() && right.is_number()) return left.real() + right.real();
  if (!same_sequence_type(left, right) || !is_growable(left)) reject_operands("add", left, right);
  List result = left.list();
  extend(result, right.list());
  return result;
}

Value modulo(const Value& left, const Value& right) {
  return left.is(Kind::string) ? format_percent(left.text(), right) : number_modulo(left, right);
}

Value negate(const Value& number) { return number.is_whole() ? subtract(0, number) : Value(-number.real()); }

BinaryOperator find_operator(std::string_view spelling) {
  using V = const Value&;
  static const std::unordered_map<std::string_view, BinaryOperator> operators = {
      {"+", add},
      {"-", subtract},
      {"*", multiply},
      {"/", divide},
      {"//", floor_divide},
      {"%", modulo},
      {"**", power},
      {"~", concatenate},
      {"==", [](V a, V b) -> Value { return equal(a, b); }},
      {"!=", [](V a, V b) -> Value { return !equal(a, b); }},
      {"<", [](V a, V b) -> Value { return less(a, b); }},
      {">", [](V a, V b) -> Value { return less(b, a); }},
      {"<=", [](V a, V b) -> Value { return less(a, b) || equal(a, b); }},
      {">=", [](V a, V b) -> Value { return less(b, a) || equal(a, b); }},
      {"in", [](V a, V b) -> Value { return contains(b, a); }},
      {"not in", [](V a, V b) -> Value { return !contains(b, a); }},
  };
  const auto found = operators.find(spelling);
  return found == operators.end() ? nullptr : found->second;
}

}  // namespace skerry::jinja
