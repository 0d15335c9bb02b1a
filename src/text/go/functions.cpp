#include <fmt/format.h>

#include <algorithm>
#include <ctime>
#include <utility>

#include "base/error.h"
#include "text/go/syntax.h"
#include "text/jinja/operators.h"

namespace skerry::go {
namespace {

using jinja::Kind;
using jinja::Text;
using Arguments = std::span<const Value>;

// Go converts nothing to compare it, but anything may be held against nil.
bool equal(const Value& a, const Value& b) {
  if (a.is(Kind::none) || b.is(Kind::none)) return (a.is(Kind::none) || a.is_null) && (b.is(Kind::none) || b.is_null);
  require(a.is(b.scalar.kind()) && b.is(a.scalar.kind()), "cannot compare values of different or compound types");
  return !jinja::less(a.scalar, b.scalar) && !jinja::less(b.scalar, a.scalar);
}

bool less(const Value& a, const Value& b) { return !equal(a, b) && jinja::less(a.scalar, b.scalar); }

Value equals_any(Arguments all) {
  return {std::ranges::any_of(all.subspan(1), [&](const Value& other) { return equal(all[0], other); })};
}

// A string's is in bytes.
int64_t length(const Value& value) {
  if (value.is(Kind::string)) return std::ssize(value.scalar.view());
  require(value.kind == Value::Kind::list || value.kind == Value::Kind::map, "expected a string, a list or a map");
  return std::ssize(value.members);
}

size_t place(const Value& index, int64_t most) {
  const int64_t at = index.scalar.integer();
  require(at >= 0 && at <= most, "the index {} is out of range", at);
  return at;
}

Value item_at(Arguments all) {
  Value value = all[0];
  for (const Value& key : all.subspan(1)) {
    require(value.kind == Value::Kind::list || value.kind == Value::Kind::map, "'index' needs a list or a map");
    const Value* found = value.kind == Value::Kind::map ? value.find(key.scalar.view())
                                                        : &value.members[place(key, length(value) - 1)].value;
    value = found != nullptr ? Value(*found) : Value();
  }
  return value;
}

Value slice(Arguments all) {
  Value value = all[0];
  require(value.kind != Value::Kind::map, "'slice' needs a list or a string");
  const size_t end = all.size() > 2 ? place(all[2], length(value)) : length(value);
  const size_t begin = all.size() > 1 ? place(all[1], static_cast<int64_t>(end)) : 0;
  if (value.is(Kind::string)) return {value.scalar.text().part(begin, end)};
  value.members = value.members.subspan(begin, end - begin);
  return value;
}

// `print` puts a space only between two values that are not strings.
template <bool kLine>
Value print_all(Arguments all) {
  Text text;
  for (size_t i = 0; i < all.size(); ++i) {
    if (i > 0 && (kLine || (!all[i - 1].is(Kind::string) && !all[i].is(Kind::string)))) text.append(" ");
    print(text, all[i]);
  }
  if (kLine) text.append("\n");
  return {std::move(text)};
}

Value print_formatted(Arguments all) {
  const Text& pattern = all[0].scalar.text();
  Text text;
  size_t done = 0, used = 1;
  for (size_t at = 0; (at = pattern.view().find('%', done)) != std::string_view::npos; done = at + 2) {
    const std::string_view verb = pattern.view().substr(at, 2);
    text.append(pattern, done, verb == "%%" ? at + 1 : at);
    if (verb == "%%") continue;
    require(used < all.size(), "'printf' has too few arguments");
    const Value& value = all[used++];
    const bool is_text = value.is(Kind::string) || value.spelling != Value::Spelling::plain;
    require(verb == "%v" || (verb == "%s" && is_text) || (verb == "%d" && value.is(Kind::integer)),
            "'printf' supports %v, and %s of a string and %d of an integer, got {}", verb);
    print(text, value);
  }
  require(used == all.size(), "'printf' has too many arguments");
  text.append(pattern, done);
  return {std::move(text)};
}

template <int kDaysAgo>
Value date(Arguments) {
  const std::time_t now = std::time(nullptr);
  std::tm day{};
  localtime_r(&now, &day);
  day.tm_mday -= kDaysAgo;
  day.tm_hour = 12;
  std::mktime(&day);
  return {Text(fmt::format("{}-{:02}-{:02}", 1900 + day.tm_year, 1 + day.tm_mon, day.tm_mday))};
}

// Of a tool's property.
std::string typescript_type(const Value& property) {
  constexpr std::pair<std::string_view, const char*> kTypes[] = {{"string", "string"},
                                                                 {"number", "number"},
                                                                 {"integer", "number"},
                                                                 {"boolean", "boolean"},
                                                                 {"array", "any[]"},
                                                                 {"null", "null"},
                                                                 {"object", "Record<string, any>"}};
  const Value* choices = property.kind == Value::Kind::record ? property.find("AnyOf") : nullptr;
  if (choices == nullptr) return "any";
  std::string types;
  for (const Member& choice : (choices->truthy() ? choices : property.find("Type"))->members) {
    if (!types.empty()) types += " | ";
    const auto* known = std::ranges::find_if(kTypes, [&](const auto& type) {
      return choice.value.is(Kind::string) && type.first == choice.value.scalar.view();
    });
    types += known != std::end(kTypes) ? known->second : typescript_type(choice.value);
  }
  jinja::spend_steps(1 + types.size());
  return types.empty() ? "any" : types;
}

struct Function {
  std::string_view name;
  size_t least, most;  // arguments
  Value (*call)(Arguments);
};

constexpr Function kFunctions[] = {
    {"eq", 2, SIZE_MAX, equals_any},
    {"ne", 2, 2, [](Arguments a) { return Value(!equal(a[0], a[1])); }},
    {"lt", 2, 2, [](Arguments a) { return Value(less(a[0], a[1])); }},
    {"le", 2, 2, [](Arguments a) { return Value(!less(a[1], a[0])); }},
    {"gt", 2, 2, [](Arguments a) { return Value(less(a[1], a[0])); }},
    {"ge", 2, 2, [](Arguments a) { return Value(!less(a[0], a[1])); }},
    {"not", 1, 1, [](Arguments a) { return Value(!a[0].truthy()); }},
    {"len", 1, 1, [](Arguments a) { return Value(length(a[0])); }},
    {"index", 1, SIZE_MAX, item_at},
    {"slice", 1, 3, slice},
    {"print", 0, SIZE_MAX, print_all<false>},
    {"println", 0, SIZE_MAX, print_all<true>},
    {"printf", 1, SIZE_MAX, print_formatted},
    {"json", 1, 1, [](Arguments a) { return Value(to_json(a[0])); }},
    {"currentDate", 0, SIZE_MAX, date<0>},
    {"yesterdayDate", 0, SIZE_MAX, date<1>},
    {"toTypeScriptType", 1, 1, [](Arguments a) { return Value(Text(typescript_type(a[0]))); }},
};

}  // namespace

Value call_function(std::string_view name, Arguments arguments) {
  const Function* function = std::ranges::find(kFunctions, name, &Function::name);
  require(function != std::end(kFunctions), "the function '{:.100}' is not supported", name);
  require(arguments.size() >= function->least && arguments.size() <= function->most, "'{}' cannot take {} arguments",
          name, arguments.size());
  return function->call(arguments);
}

}  // namespace skerry::go
