// Python's two ways of filling a pattern: `%` and str.format.
#include <fmt/format.h>

#include <charconv>
#include <cmath>

#include "base/error.h"
#include "text/jinja/access.h"
#include "text/jinja/builtins.h"
#include "text/jinja/print.h"
#include "text/jinja/strings.h"

namespace skerry::jinja {
namespace {

constexpr size_t npos = std::string_view::npos;
constexpr int kMaxFieldWidth = 10000;

struct Field {
  std::string fill = " ";
  char align = 0;  // one of < > ^, or the default for the type
  std::string flags;
  bool zeros = false;
  int width = 0;
  int precision = -1;
  char type = 0;
};

// Removes the first character if it is one of these.
char take_one_of(std::string_view& rest, std::string_view choices) {
  if (rest.empty() || choices.find(rest.front()) == npos) return 0;
  const char taken = rest.front();
  rest.remove_prefix(1);
  return taken;
}

int take_number(std::string_view& rest) {
  unsigned number = 0;
  const auto [end, error] = std::from_chars(rest.data(), rest.data() + rest.size(), number);
  require(error != std::errc::result_out_of_range && number <= kMaxFieldWidth,
          "a number in a format is past the limit of {}", kMaxFieldWidth);
  rest.remove_prefix(end - rest.data());
  return static_cast<int>(number);
}

void take_width_and_type(std::string_view& rest, Field& field) {
  field.width = take_number(rest);
  if (take_one_of(rest, ".") != 0) field.precision = take_number(rest);
  field.type = take_one_of(rest, "srdiobxXeEfFgG");
}

std::string spell_number(const Value& number, const Field& field) {
  std::string spec = "{:" + field.flags;
  if (field.zeros && field.align == 0 && field.width > 0) spec += fmt::format("0{}", field.width);
  if (std::string_view("diobxX").find(field.type) != npos || (field.type == 0 && number.is_whole())) {
    spec += field.type == 0 || field.type == 'i' ? 'd' : field.type;
    return fmt::format(fmt::runtime(spec + '}'), number.integer());
  }
  if (field.precision >= 0) spec += fmt::format(".{}", field.precision);
  if (field.type != 0) spec += field.type;
  return fmt::format(fmt::runtime(spec + '}'), number.real());
}

Text format_field(const Value& value, const Field& field, Origin pattern_origin) {
  spend_steps(10);
  const bool plain = field.flags.empty() && !field.zeros && field.precision < 0;
  Text text;
  if (field.type == 's' || field.type == 'r' || (field.type == 0 && (plain || !value.is_number()))) {
    text = field.type == 'r' ? repr(value) : to_text(value);
    if (field.precision >= 0) text = get_slice(text, nullptr, field.precision, nullptr).text();
  } else {
    try {
      text = Text(spell_number(value, field));
    } catch (const fmt::format_error& error) {
      fail("a number cannot be formatted so: {}", error.what());
    }
  }
  const char align = field.align != 0 ? field.align : value.is_number() ? '>' : '<';
  const Text fill(field.fill, pattern_origin);
  if (align != '^') return pad(text, field.width, align == '>' ? Side::left : Side::right, fill);
  // Unlike str.center, this puts an odd character on the right.
  const int64_t with_left_half = (field.width + length(text)) / 2;
  return pad(pad(text, with_left_half, Side::left, fill), field.width, Side::right, fill);
}

Field parse_brace_spec(std::string_view spec) {
  Field field;
  if (spec.size() > 1 && std::string_view("<>^").find(spec[1]) != npos) {
    field.fill = spec.substr(0, 1);
    spec.remove_prefix(1);
  }
  field.align = take_one_of(spec, "<>^");
  while (const char flag = take_one_of(spec, "+ #")) field.flags += flag;
  field.zeros = take_one_of(spec, "0") != 0;
  if (field.zeros && field.fill == " ") field.fill = "0";
  take_width_and_type(spec, field);
  require(spec.empty(), "the format '{:.20}' is not supported", spec);
  return field;
}

Value brace_argument(std::string_view name, const Arguments& arguments, size_t& next) {
  if (!name.empty() && !is_digit(name.front())) {
    const Value* value = arguments.named.find(Text(name));
    require(value != nullptr, "format() has no argument '{:.100}'", name);
    return *value;
  }
  const size_t index = name.empty() ? next++ : take_number(name);
  require(name.empty(), "the field '{:.20}' is not supported in format()", name);
  require(index < arguments.positional.size(), "format() has too few arguments");
  return arguments.positional[index];
}

}  // namespace

Text format_percent(const Text& pattern, const Value& values) {
  const bool is_tuple = values.is(Kind::list) && values.list().flavor() == List::Flavor::tuple;
  const List items = is_tuple ? values.list() : List(List::Flavor::tuple, {values});
  Text out;
  int64_t used = 0;
  size_t at = 0;
  for (size_t mark; (mark = pattern.view().find('%', at)) != npos;) {
    out.append(pattern, at, mark);
    std::string_view rest = pattern.view().substr(mark + 1);
    if (take_one_of(rest, "%") != 0) {
      out.append(pattern, mark, mark + 1);
      at = mark + 2;
      continue;
    }
    Value value;
    if (const size_t close = rest.starts_with('(') ? rest.find(')') : npos; close != npos) {
      const Value* named = values.dict().find(Text(rest.substr(1, close - 1)));
      require(named != nullptr, "the format's key {:.100} is missing", rest.substr(0, close + 1));
      value = *named;
      rest.remove_prefix(close + 1);
    } else {
      require(used < items.size(), "a format has too few values");
      value = items[used++];
    }
    Field field;
    while (const char flag = take_one_of(rest, "-+ #0")) {
      if (flag == '-') field.align = '<';
      if (flag == '0') field.zeros = true;
      if (flag != '-' && flag != '0') field.flags += flag;
    }
    take_width_and_type(rest, field);
    require(field.type != 0, "the format '%{:.1}' is not supported", rest);
    if (field.align == 0 && (field.type == 's' || field.type == 'r')) field.align = '>';
    if ((field.type == 'd' || field.type == 'i') && value.is(Kind::real)) value = truncate(value.real());
    out.append(format_field(value, field, pattern.origin()));
    at = pattern.size() - rest.size();
  }
  require(used == items.size() || (!is_tuple && has_length(values) && !values.is(Kind::string)),
          "a format has too many values");
  out.append(pattern, at);
  return out;
}

Text format_braces(const Text& pattern, const Arguments& arguments) {
  const std::string_view source = pattern.view();
  spend_bytes(source.size() * 16);
  Text out;
  size_t next = 0;
  size_t at = 0;
  for (size_t open; (open = source.find_first_of("{}", at)) != npos;) {
    const bool doubled = open + 1 < source.size() && source[open + 1] == source[open];
    out.append(pattern, at, doubled ? open + 1 : open);
    const size_t close = doubled ? open + 1 : source.find('}', open);
    require(close != npos && close != open, "a brace in a format has no partner");
    at = close + 1;
    if (doubled) continue;
    std::string_view rest = source.substr(open + 1, close - open - 1);
    const std::string_view name = rest.substr(0, rest.find_first_of("!:"));
    rest.remove_prefix(name.size());
    Value value = brace_argument(name, arguments, next);
    if (take_one_of(rest, "!") != 0) value = take_one_of(rest, "rs") == 'r' ? repr(value) : to_text(value);
    take_one_of(rest, ":");
    out.append(format_field(value, parse_brace_spec(rest), pattern.origin()));
  }
  out.append(pattern, at);
  return out;
}

}  // namespace skerry::jinja
