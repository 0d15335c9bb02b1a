#include "base/error.h"
#include "text/jinja/access.h"
#include "text/jinja/builtins.h"
#include "text/jinja/print.h"
#include "text/jinja/strings.h"

namespace skerry::jinja {
namespace {

constexpr size_t npos = std::string_view::npos;
const Value kNone = nullptr;

// What a search looks for, and the part of the string that its optional start and end leave.
struct Search {
  Value needle;
  size_t offset;
  std::string_view window;

  Search(const Value& self, const Arguments& arguments) : offset(0), window(self.view()) {
    const auto [wanted, start, end] = arguments.bind({{"sub"}, {"start", kNone}, {"end", kNone}});
    needle = wanted;
    if (start.is(Kind::none) && end.is(Kind::none)) return;
    const SliceBounds bounds = resolve_slice(length(self), start, end, kNone);
    offset = self.string().offset(bounds.start);
    window = window.substr(offset, self.string().offset(bounds.start + bounds.count) - offset);
  }
};

size_t find_from(Side side, std::string_view text, std::string_view needle) {
  return side == Side::left ? find_bytes(text, needle) : find_last_bytes(text, needle);
}

bool has_affix(Side side, std::string_view text, std::string_view affix) {
  spend_bytes(affix.size());
  return side == Side::left ? text.starts_with(affix) : text.ends_with(affix);
}

Value list_of(std::vector<Text> texts) {
  List result;
  for (Text& text : texts) result.push(std::move(text));
  return result;
}

template <Side side>
Value strip_method(const Value& self, const Arguments& arguments) {
  return strip(self.text(), side, optional_text(arguments.only("chars", kNone)));
}

template <Side side>
Value split_method(const Value& self, const Arguments& arguments) {
  const auto [separator, limit] = arguments.bind({{"sep", kNone}, {"maxsplit", -1}});
  return list_of(split(self.text(), optional_text(separator), limit.integer(), side));
}

Value splitlines(const Value& self, const Arguments& arguments) {
  return list_of(split_lines(self.text(), arguments.only("keepends", false).truthy()));
}

template <Side side>
Value partition(const Value& self, const Arguments& arguments) {
  const Value separator = arguments.only("sep");
  require(separator.truthy(), "a string cannot be split at an empty separator");
  size_t begin = find_from(side, self.view(), separator.view());
  size_t end = begin + separator.view().size();
  if (begin == npos) begin = end = side == Side::left ? self.view().size() : 0;
  const Text& text = self.text();
  return List(List::Flavor::tuple, {text.part(0, begin), text.part(begin, end), text.part(end)});
}

template <Side side>
Value test_affix(const Value& self, const Arguments& arguments) {
  const Search search(self, arguments);
  const bool several = search.needle.is(Kind::list) && search.needle.list().flavor() == List::Flavor::tuple;
  if (!several) return has_affix(side, search.window, search.needle.view());
  const Iterator next = iterate(search.needle);
  while (const auto affix = next()) {
    if (has_affix(side, search.window, affix->view())) return true;
  }
  return false;
}

template <Side side>
Value remove_affix(const Value& self, const Arguments& arguments) {
  const Value affix = arguments.only("affix");
  if (!has_affix(side, self.view(), affix.view())) return self;
  const size_t size = affix.view().size();
  return side == Side::left ? self.text().part(size) : self.text().part(0, self.view().size() - size);
}

template <Side side, bool must_match>
Value find(const Value& self, const Arguments& arguments) {
  const Search search(self, arguments);
  const size_t at = find_from(side, search.window, search.needle.view());
  require(at != npos || !must_match, "index() did not find the substring");
  return at == npos ? -1 : self.string().index_at(search.offset + at);
}

Value count(const Value& self, const Arguments& arguments) {
  const Search search(self, arguments);
  const std::string_view needle = search.needle.view();
  if (needle.empty()) return length(Text(search.window)) + 1;
  int64_t matches = 0;
  for (size_t at = 0; (at = find_bytes(search.window, needle, at)) != npos; at += needle.size()) ++matches;
  spend_steps(matches);
  return matches;
}

Value replace_method(const Value& self, const Arguments& arguments) {
  const auto [from, to, limit] = arguments.bind({{"old"}, {"new"}, {"count", -1}});
  return replace(self.text(), from.text(), to.text(), limit.integer());
}

Value join(const Value& self, const Arguments& arguments) {
  Text result;
  const Iterator next = iterate(arguments.only("iterable"));
  for (bool first = true; const auto item = next(); first = false) {
    if (!first) result.append(self.text());
    result.append(item->text());
  }
  return result;
}

template <Side side>
Value pad_method(const Value& self, const Arguments& arguments) {
  const auto [width, fill] = arguments.bind({{"width"}, {"fillchar", " "}});
  require(fill.string().length() == 1, "the filling must be one character");
  return pad(self.text(), width.integer(), side, fill.text());
}

Value zfill(const Value& self, const Arguments& arguments) {
  const int64_t sign = self.view().starts_with('-') || self.view().starts_with('+') ? 1 : 0;
  const int64_t width = std::max(arguments.only("width").integer(), sign);
  Text result = self.text().part(0, sign);
  result.append(pad(self.text().part(sign), width - sign, Side::left, Text("0")));
  return result;
}

template <Case wanted>
Value in_case(const Value& self) {
  return change_case(self.text(), wanted);
}

template <Case wanted>
Value is_in_case(const Value& self) {
  return has_case(self.text(), wanted);
}

template <auto... tests>
Value consists_of(const Value& self) {
  bool all = self.truthy();
  self.text().for_each_character([&](const Character& character) { all &= (tests(character.code) || ...); });
  return all;
}

}  // namespace

const BuiltinTable& string_methods() {
  static const BuiltinTable methods = {
      {"strip", strip_method<Side::both>},
      {"lstrip", strip_method<Side::left>},
      {"rstrip", strip_method<Side::right>},
      {"split", split_method<Side::left>},
      {"rsplit", split_method<Side::right>},
      {"splitlines", splitlines},
      {"partition", partition<Side::left>},
      {"rpartition", partition<Side::right>},
      {"startswith", test_affix<Side::left>},
      {"endswith", test_affix<Side::right>},
      {"removeprefix", remove_affix<Side::left>},
      {"removesuffix", remove_affix<Side::right>},
      {"find", find<Side::left, false>},
      {"rfind", find<Side::right, false>},
      {"index", find<Side::left, true>},
      {"rindex", find<Side::right, true>},
      {"count", count},
      {"replace", replace_method},
      {"join", join},
      {"format",
       [](const Value& self, const Arguments& values) -> Value { return format_braces(self.text(), values); }},
      {"ljust", pad_method<Side::right>},
      {"rjust", pad_method<Side::left>},
      {"center", pad_method<Side::both>},
      {"zfill", zfill},
      {"lower", without_arguments<in_case<Case::lower>>},
      {"upper", without_arguments<in_case<Case::upper>>},
      {"capitalize", without_arguments<in_case<Case::capitalized>>},
      {"title", without_arguments<in_case<Case::title>>},
      {"islower", without_arguments<is_in_case<Case::lower>>},
      {"isupper", without_arguments<is_in_case<Case::upper>>},
      {"isspace", without_arguments<consists_of<is_space>>},
      {"isalpha", without_arguments<consists_of<is_letter>>},
      {"isdigit", without_arguments<consists_of<is_digit>>},
      {"isdecimal", without_arguments<consists_of<is_digit>>},
      {"isalnum", without_arguments<consists_of<is_letter, is_digit>>},
  };
  return methods;
}

}  // namespace skerry::jinja
