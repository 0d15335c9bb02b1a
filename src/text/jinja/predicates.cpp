// Jinja's tests: what follows `is`.
#include "base/error.h"
#include "text/jinja/access.h"
#include "text/jinja/builtins.h"
#include "text/jinja/operators.h"
#include "text/jinja/print.h"
#include "text/jinja/strings.h"

namespace skerry::jinja {
namespace {

using Predicate = bool (*)(const Value& self);
using V = const Value&;

const std::unordered_map<std::string_view, Predicate>& predicates() {
  static const std::unordered_map<std::string_view, Predicate> table = {
      {"defined", [](V v) { return !v.is(Kind::undefined); }},
      {"undefined", [](V v) { return v.is(Kind::undefined); }},
      {"none", [](V v) { return v.is(Kind::none); }},
      {"boolean", [](V v) { return v.is(Kind::boolean); }},
      {"true", [](V v) { return v.is_same(true); }},
      {"false", [](V v) { return v.is_same(false); }},
      {"integer", [](V v) { return v.is(Kind::integer); }},
      {"float", [](V v) { return v.is(Kind::real); }},
      {"number", [](V v) { return v.is_number(); }},
      {"string", [](V v) { return v.is(Kind::string); }},
      {"mapping", [](V v) { return v.is(Kind::dict); }},
      {"iterable", is_iterable},
      {"sequence", [](V v) { return has_length(v) && !(v.is(Kind::list) && v.list().is_view()); }},
      {"callable", [](V v) { return v.is(Kind::undefined) || (v.is(Kind::object) && v.object().callable()); }},
      {"escaped", [](V v) { return v.is_markup(); }},
      {"odd", [](V v) { return equal(modulo(v, 2), 1); }},
      {"even", [](V v) { return equal(modulo(v, 2), 0); }},
      {"lower", [](V v) { return has_case(to_text(v), Case::lower); }},
      {"upper", [](V v) { return has_case(to_text(v), Case::upper); }},
      {"filter", [](V v) { return v.is(Kind::string) && is_filter(v.view()); }},
  };
  return table;
}

// The tests that compare with one other value.
BinaryOperator find_relation(std::string_view name) {
  static const std::unordered_map<std::string_view, std::string_view> operators = {
      {"eq", "=="}, {"equalto", "=="},    {"==", "=="}, {"ne", "!="}, {"!=", "!="}, {"lt", "<"},
      {"<", "<"},   {"lessthan", "<"},    {"le", "<="}, {"<=", "<="}, {"gt", ">"},  {">", ">"},
      {"ge", ">="}, {"greaterthan", ">"}, {">=", ">="}, {"in", "in"},
  };
  if (name == "sameas") return [](V a, V b) -> Value { return a.is_same(b); };
  if (name == "divisibleby") return [](V a, V b) -> Value { return equal(modulo(a, b), 0); };
  const auto found = operators.find(name);
  require(found != operators.end(), "there is no test named '{:.100}'", name);
  return find_operator(found->second);
}

}  // namespace

Value apply_test(std::string_view name, const Value& self, const Arguments& arguments) {
  spend_steps(1);
  const auto found = predicates().find(name);
  if (found == predicates().end()) return find_relation(name)(self, arguments.only("other"));
  arguments.bind({}, {});
  return found->second(self);
}

}  // namespace skerry::jinja
