// The filters on lists and mappings. Those that are lazy in Jinja2 are lazy here, since a template can tell.
#include <charconv>

#include "base/error.h"
#include "text/jinja/access.h"
#include "text/jinja/builtins.h"
#include "text/jinja/operators.h"
#include "text/jinja/print.h"
#include "text/jinja/strings.h"

namespace skerry::jinja {
namespace {

const Value kNone = nullptr;

// Follows a path such as "function.name" or "parts.0". None is the empty path.
Value follow(Value item, const Value& path, const Value& fallback = kNone) {
  if (path.is(Kind::none)) return item;
  if (!path.is(Kind::string)) return get_item(item, path);
  const Text dot(".");
  for (Text& name : split(path.text(), &dot, -1, Side::left)) {
    const char* begin = name.view().data();
    const char* end = begin + name.size();
    uint32_t index = 0;
    const bool is_index = !name.empty() && std::from_chars(begin, end, index).ptr == end;
    item = get_item(item, is_index ? Value(index) : Value(std::move(name)));
    if (item.is(Kind::undefined) && !fallback.is(Kind::none)) item = fallback;
  }
  return item;
}

Value sort_key(const Value& item, const Value& path, const Value& case_sensitive) {
  const Value key = follow(item, path);
  return key.is(Kind::string) && !case_sensitive.truthy() ? change_case(key.text(), Case::lower) : key;
}

List sorted(const List& items, bool reverse, const std::function<Value(const Value&)>& key) {
  List result;
  for (int64_t index : sorted_order(items.size(), [&](int64_t i) { return key(items[i]); }, reverse)) {
    result.push(items[index]);
  }
  return result;
}

Arguments after_first(size_t count, const Arguments& arguments) {
  return {{arguments.positional.begin() + static_cast<int64_t>(count), arguments.positional.end()}, arguments.named};
}

// A generator of what `step` makes of each item, leaving out those for which it returns nothing.
Value transform(const Value& self, const Arguments& arguments, std::function<std::optional<Value>(const Value&)> step) {
  auto next = [source = iterate(self.truthy() ? self : Value()), step = std::move(step)]() -> std::optional<Value> {
    while (const auto item = source()) {
      if (auto result = step(*item)) return result;
    }
    return std::nullopt;
  };
  return generator(std::move(next), {self, arguments.bundle()});
}

Value map(const Value& self, const Arguments& arguments) {
  if (arguments.positional.empty()) {
    const auto bound = arguments.bind({{"attribute"}, {"default", kNone}});
    return transform(self, arguments, [bound](const Value& item) { return follow(item, bound[0], bound[1]); });
  }
  return transform(self, arguments,
                   [name = arguments.positional[0], rest = after_first(1, arguments)](const Value& item) {
                     return apply_filter(name.view(), item, rest);
                   });
}

template <bool keep, bool by_attribute>
Value select(const Value& self, const Arguments& arguments) {
  const size_t test_index = by_attribute ? 1 : 0;
  require(arguments.positional.size() >= test_index, "the name of an attribute is missing");
  const Value path = by_attribute ? arguments.positional[0] : kNone;
  const bool has_test = arguments.positional.size() > test_index;
  const Value test = has_test ? arguments.positional[test_index] : kNone;
  const Arguments rest = after_first(test_index + (has_test ? 1 : 0), arguments);
  return transform(self, arguments, [=](const Value& item) -> std::optional<Value> {
    const Value tested = follow(item, path);
    if ((has_test ? apply_test(test.view(), tested, rest) : tested).truthy() != keep) return std::nullopt;
    return item;
  });
}

// A generator that kept objects could come to hold itself, or a chain of others that is too long to free.
void require_plain(const Value& key) {
  spend_steps(1);
  if (key.is(Kind::object) || key.is(Kind::dict)) key.reject("plain data to compare");
  for (int64_t i = 0; key.is(Kind::list) && i < key.list().size(); ++i) require_plain(key.list()[i]);
}

Value unique(const Value& self, const Arguments& arguments) {
  const auto bound = arguments.bind({{"case_sensitive", false}, {"attribute", kNone}});
  return transform(self, arguments, [bound, seen = Dict()](const Value& item) mutable -> std::optional<Value> {
    const Value key = sort_key(item, bound[1], bound[0]);
    require_plain(key);
    if (seen.find(key) != nullptr) return std::nullopt;
    seen.set(key, true);
    return item;
  });
}

Value sort(const Value& self, const Arguments& arguments) {
  const auto [reverse, case_sensitive, paths] =
      arguments.bind({{"reverse", false}, {"case_sensitive", false}, {"attribute", kNone}});
  List each_path;
  const Text comma(",");
  if (!paths.is(Kind::string)) {
    each_path.push(paths);
  } else {
    for (Text& path : split(paths.text(), &comma, -1, Side::left)) each_path.push(std::move(path));
  }
  return sorted(collect(self), reverse.truthy(), [&](const Value& item) {
    List keys;
    for (int64_t i = 0; i < each_path.size(); ++i) keys.push(sort_key(item, each_path[i], case_sensitive));
    return keys;
  });
}

Value dictsort(const Value& self, const Arguments& arguments) {
  const auto [case_sensitive, by, reverse] =
      arguments.bind({{"case_sensitive", false}, {"by", "key"}, {"reverse", false}});
  require(by.view() == "key" || by.view() == "value", "dictsort sorts by 'key' or by 'value'");
  return sorted(view_of(self.dict(), List::Flavor::dict_items), reverse.truthy(),
                [&](const Value& item) { return sort_key(item, by.view() == "key" ? 0 : 1, case_sensitive); });
}

template <bool greatest>
Value extreme(const Value& self, const Arguments& arguments) {
  const auto [case_sensitive, path] = arguments.bind({{"case_sensitive", false}, {"attribute", kNone}});
  Value best;
  std::optional<Value> best_key;
  const Iterator next = iterate(self);
  while (const auto item = next()) {
    Value key = sort_key(*item, path, case_sensitive);
    if (best_key && !(greatest ? less(*best_key, key) : less(key, *best_key))) continue;
    best = *item;
    best_key = std::move(key);
  }
  return best;
}

Value sum(const Value& self, const Arguments& arguments) {
  auto [path, total] = arguments.bind({{"attribute", kNone}, {"start", 0}});
  const Iterator next = iterate(self);
  while (const auto item = next()) total = add(total, follow(*item, path));
  return total;
}

Value join(const Value& self, const Arguments& arguments) {
  const auto [separator, path] = arguments.bind({{"d", ""}, {"attribute", kNone}});
  Text result;
  const Iterator next = iterate(self);
  for (bool first = true; const auto item = next(); first = false) {
    if (!first) print(result, separator);
    print(result, follow(*item, path));
  }
  return result;
}

Value batch(const Value& self, const Arguments& arguments) {
  const auto [size, filling] = arguments.bind({{"linecount"}, {"fill_with", kNone}});
  auto next = [source = iterate(self), size = size.integer(), filling]() -> std::optional<Value> {
    List row;
    for (std::optional<Value> item; row.size() < size && (item = source());) row.push(*item);
    if (row.size() == 0) return std::nullopt;
    while (row.size() < size && !filling.is(Kind::none)) row.push(filling);
    return row;
  };
  return generator(std::move(next), {self, filling});
}

Value reverse(const Value& self) {
  if (self.is(Kind::string)) return get_slice(self, kNone, kNone, -1);
  if (!has_length(self)) return get_slice(collect(self), kNone, kNone, -1);
  const Value list = self.is(Kind::list) ? self : collect(self);
  auto next = [list, index = list.list().size()]() mutable -> std::optional<Value> {
    spend_steps(1);
    if (index == 0) return std::nullopt;
    return list.list()[--index];
  };
  return generator(std::move(next), {list});
}

Value first(const Value& self) { return iterate(self)().value_or(Value()); }

Value last(const Value& self) {
  if (length(self) == 0) return {};
  return self.is(Kind::string) ? get_item(self, -1) : first(reverse(self));
}

Value items(const Value& self) {
  const Value pairs = self.is(Kind::undefined) ? self : view_of(self.dict(), List::Flavor::dict_items);
  return generator(iterate(pairs), {pairs});
}

}  // namespace

const BuiltinTable& sequence_filters() {
  static const BuiltinTable filters = {
      {"batch", batch},
      {"count", without_arguments<length>},
      {"dictsort", dictsort},
      {"first", without_arguments<first>},
      {"items", without_arguments<items>},
      {"join", join},
      {"last", without_arguments<last>},
      {"length", without_arguments<length>},
      {"list", without_arguments<collect>},
      {"map", map},
      {"max", extreme<true>},
      {"min", extreme<false>},
      {"reject", select<false, false>},
      {"rejectattr", select<false, true>},
      {"reverse", without_arguments<reverse>},
      {"select", select<true, false>},
      {"selectattr", select<true, true>},
      {"sort", sort},
      {"sum", sum},
      {"unique", unique},
  };
  return filters;
}

}  // namespace skerry::jinja
