// The filters on strings, numbers and values of any kind.
#include <fmt/format.h>

#include <algorithm>
#include <charconv>
#include <cmath>

#include "base/error.h"
#include "base/parse_double.h"
#include "text/jinja/access.h"
#include "text/jinja/builtins.h"
#include "text/jinja/operators.h"
#include "text/jinja/print.h"
#include "text/jinja/strings.h"

namespace skerry::jinja {
namespace {

const Value kNone = nullptr;

// The number that a string spells as Python reads it, if any. A base is given for whole numbers only.
template <class T, class... Base>
std::optional<T> parse_number(std::string_view text, Base... base) {
  spend_bytes(text.size() * 16);
  std::string digits(stripped(text, Side::both));
  std::erase(digits, '_');
  if (digits.starts_with('+')) digits.erase(0, 1);
  if (((base == 16 && digits.starts_with("0x")) || ...)) digits.erase(0, 2);
  T number{};
  const char* end = digits.data() + digits.size();
  std::from_chars_result parsed{};
  if constexpr (std::is_integral_v<T>) {
    parsed = std::from_chars(digits.data(), end, number, base...);
  } else {
    parsed = parse_double(digits.data(), end, number);
  }
  if (parsed.ec != std::errc() || parsed.ptr != end) return std::nullopt;
  return number;
}

std::optional<double> as_real(const Value& value) {
  value.require_defined();
  if (value.is_number()) return value.real();
  return value.is(Kind::string) ? parse_number<double>(value.view()) : std::nullopt;
}

// A width in spaces, or the text itself.
Text indentation(const Value& width) {
  return width.is(Kind::string) ? width.text() : pad(Text(), width.integer(), Side::left);
}

Value to_int(const Value& self, const Arguments& arguments) {
  const auto [fallback, base] = arguments.bind({{"default", 0}, {"base", 10}});
  if (self.is_whole()) return self.integer();
  if (self.is(Kind::string) && base.integer() >= 2 && base.integer() <= 36) {
    if (const auto number = parse_number<int64_t>(self.view(), static_cast<int>(base.integer()))) return *number;
  }
  const auto number = as_real(self);
  return number && std::isfinite(*number) ? truncate(*number) : fallback;
}

Value to_float(const Value& self, const Arguments& arguments) {
  const auto number = as_real(self);
  return number ? *number : arguments.only("default", 0.0);
}

Value round(const Value& self, const Arguments& arguments) {
  const auto [precision, method] = arguments.bind({{"precision", 0}, {"method", "common"}});
  const int digits = static_cast<int>(std::clamp<int64_t>(precision.integer(), -300, 300));
  const double scale = std::pow(10.0, digits);
  if (method.view() == "ceil") return std::ceil(self.real() * scale) / scale;
  if (method.view() == "floor") return std::floor(self.real() * scale) / scale;
  require(method.view() == "common", "the method of rounding must be common, ceil or floor");
  if (self.is_whole() && digits >= 0) return self.integer();
  // Going through decimal digits rounds the exact value, which scaling would not.
  if (digits >= 0) return *parse_number<double>(fmt::format("{:.{}f}", self.real(), digits));
  const double unit = std::pow(10.0, -digits);
  const double rounded = std::nearbyint(self.real() / unit) * unit;
  return self.is_whole() ? Value(truncate(rounded)) : rounded;
}

Value absolute(const Value& self) {
  if (self.is_whole()) return self.integer() < 0 ? negate(self) : Value(self.integer());
  return std::abs(self.real());
}

Value or_default(const Value& self, const Arguments& arguments) {
  const auto [fallback, if_false] = arguments.bind({{"default_value", ""}, {"boolean", false}});
  return self.is(Kind::undefined) || (if_false.truthy() && !self.truthy()) ? fallback : self;
}

// This is transformers' filter: json.dumps, with no escaping for HTML.
Value tojson(const Value& self, const Arguments& arguments) {
  const auto [ascii_only, indent, separators, sort_keys] =
      arguments.bind({{"ensure_ascii", false}, {"indent", kNone}, {"separators", kNone}, {"sort_keys", false}});
  JsonStyle style{.ascii_only = ascii_only.truthy(), .sort_keys = sort_keys.truthy()};
  if (!indent.is(Kind::none)) {
    style.indent = indentation(indent);
    style.item_separator = Text(",");
  }
  if (!separators.is(Kind::none)) {
    const List pair = collect(separators);
    require(pair.size() == 2, "tojson expects 2 separators, got {}", pair.size());
    style.item_separator = pair[0].text();
    style.key_separator = pair[1].text();
  }
  return to_json(self, style);
}

Value indent(const Value& self, const Arguments& arguments) {
  const auto [width, first, blank] = arguments.bind({{"width", 4}, {"first", false}, {"blank", false}});
  const Text margin = indentation(width);
  Text source = self.text();
  source.append("\n");
  Text result = first.truthy() ? margin : Text();
  const std::vector<Text> lines = split_lines(source, false);
  for (const Text& line : lines) {
    if (&line != lines.data()) {
      result.append("\n");
      if (blank.truthy() || !line.empty()) result.append(margin);
    }
    result.append(line);
  }
  return result;
}

Value shorten(const Value& self, const Arguments& arguments) {
  const auto [limit, cut_words, end, leeway] =
      arguments.bind({{"length", 255}, {"killwords", false}, {"end", "..."}, {"leeway", 5}});
  require(limit.integer() >= length(end), "truncate expects a length of at least {}", length(end));
  if (!less(add(limit, leeway), length(self))) return self;
  Text result = get_slice(self, kNone, limit.integer() - length(end), kNone).text();
  if (!cut_words.truthy()) result = result.part(0, find_last_bytes(result.view(), " "));
  result.append(end.text());
  return result;
}

Value wordcount(const Value& self) {
  int64_t words = 0;
  bool in_word = false;
  to_text(self).for_each_character([&](const Character& character) {
    const bool was_in_word = in_word;
    in_word = is_letter(character.code) || is_digit(character.code) || character.code == '_';
    if (in_word && !was_in_word) ++words;
  });
  return words;
}

Value to_string(const Value& self) { return self.is(Kind::string) ? self : to_text(self); }
Value safe(const Value& self) { return Value::markup(to_text(self)); }
Value force_escape(const Value& self) { return Value::markup(escape_html(to_text(self))); }
Value escape(const Value& self) { return self.is_markup() ? self : force_escape(self); }

template <Case wanted>
Value in_case(const Value& self) {
  return change_case(to_string(self).text(), wanted);
}

Value trim(const Value& self, const Arguments& arguments) {
  Text result = strip(to_string(self).text(), Side::both, optional_text(arguments.only("chars", kNone)));
  return self.is_markup() ? Value::markup(std::move(result)) : std::move(result);
}

Value replace_filter(const Value& self, const Arguments& arguments) {
  const auto [from, to, limit] = arguments.bind({{"old"}, {"new"}, {"count", kNone}});
  return replace(to_string(self).text(), to_text(from), to_text(to), limit.is(Kind::none) ? -1 : limit.integer());
}

Value center(const Value& self, const Arguments& arguments) {
  return pad(to_text(self), arguments.only("width", 80).integer(), Side::both);
}

Value format(const Value& self, const Arguments& arguments) {
  const bool by_name = !arguments.named.entries().empty();
  require(!by_name || arguments.positional.empty(), "format takes its values by position or by name, not both");
  return format_percent(to_text(self), by_name ? arguments.named : arguments.bundle());
}

Value attr(const Value& self, const Arguments& arguments) {
  const Value name = arguments.only("name");
  return self.is(Kind::dict) ? find_method(self, name).value_or(Value::missing(name)) : get_attribute(self, name);
}

const BuiltinTable& all_filters() {
  static const BuiltinTable filters = [] {
    BuiltinTable table = {
        {"abs", without_arguments<absolute>},
        {"attr", attr},
        {"capitalize", without_arguments<in_case<Case::capitalized>>},
        {"center", center},
        {"d", or_default},
        {"default", or_default},
        {"e", without_arguments<escape>},
        {"escape", without_arguments<escape>},
        {"float", to_float},
        {"forceescape", without_arguments<force_escape>},
        {"format", format},
        {"indent", indent},
        {"int", to_int},
        {"lower", without_arguments<in_case<Case::lower>>},
        {"replace", replace_filter},
        {"round", round},
        {"safe", without_arguments<safe>},
        {"string", without_arguments<to_string>},
        {"title", without_arguments<in_case<Case::words>>},
        {"tojson", tojson},
        {"trim", trim},
        {"truncate", shorten},
        {"upper", without_arguments<in_case<Case::upper>>},
        {"wordcount", without_arguments<wordcount>},
    };
    table.insert(sequence_filters().begin(), sequence_filters().end());
    return table;
  }();
  return filters;
}

}  // namespace

bool is_filter(std::string_view name) {
  spend_bytes(name.size());
  return all_filters().contains(name);
}

Value apply_filter(std::string_view name, const Value& self, const Arguments& arguments) {
  spend_steps(2);
  const auto found = all_filters().find(name);
  require(found != all_filters().end(), "there is no filter named '{:.100}'", name);
  return found->second(self, arguments);
}

}  // namespace skerry::jinja
