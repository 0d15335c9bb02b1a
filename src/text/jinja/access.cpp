#include "text/jinja/access.h"

#include <algorithm>

#include "base/error.h"
#include "text/jinja/builtins.h"

namespace skerry::jinja {
namespace {

class Generator : public Object {
 public:
  Generator(Iterator next, std::initializer_list<Value> sources) : next_(std::move(next)) {
    for (const Value& source : sources) holds(source);
  }
  std::string_view type_name() const override { return "generator"; }
  Iterator* iterator() override { return &next_; }

 private:
  Iterator next_;
};

bool is_indexable(const Value& value) {
  return value.is(Kind::string) || (value.is(Kind::list) && !value.list().is_view());
}

Value item_at(const Value& value, int64_t index) {
  if (value.is(Kind::list)) return value.list()[index];
  if (value.is(Kind::dict)) return value.dict().entries()[index].key;
  return value.text().part(value.string().offset(index), value.string().offset(index + 1));
}

std::optional<Value> find_item(const Value& value, const Value& key) {
  if (value.is(Kind::dict) && key.is_hashable()) {
    if (const Value* item = value.dict().find(key)) return *item;
  } else if (is_indexable(value) && key.is_whole()) {
    const int64_t size = length(value);
    const int64_t index = key.integer() < 0 ? key.integer() + size : key.integer();
    if (index >= 0 && index < size) return item_at(value, index);
  }
  return std::nullopt;
}

std::optional<Value> find_attribute(const Value& value, const Value& name) {
  if (!name.is(Kind::string)) return std::nullopt;
  return value.is(Kind::object) ? value.object().attribute(name) : find_method(value, name);
}

}  // namespace

Value get_attribute(const Value& value, const Value& name) {
  value.require_defined();
  if (auto attribute = find_attribute(value, name)) return *std::move(attribute);
  return find_item(value, name).value_or(Value::missing(name));
}

Value get_item(const Value& value, const Value& key) {
  value.require_defined();
  if (auto item = find_item(value, key)) return *std::move(item);
  return find_attribute(value, key).value_or(Value::missing(key));
}

SliceBounds resolve_slice(int64_t length, const Value& start, const Value& stop, const Value& step) {
  const int64_t stride = step.is(Kind::none) ? 1 : std::clamp(step.integer(), -length - 1, length + 1);
  require(stride != 0, "the step of a slice must not be 0");
  const int64_t lowest = stride < 0 ? -1 : 0;
  const int64_t highest = lowest + length;
  const auto resolve = [&](const Value& bound, int64_t fallback) {
    if (bound.is(Kind::none)) return fallback;
    return std::clamp(bound.integer() < 0 ? bound.integer() + length : bound.integer(), lowest, highest);
  };
  const int64_t first = resolve(start, stride < 0 ? highest : lowest);
  const int64_t end = resolve(stop, stride < 0 ? lowest : highest);
  return {first, std::max<int64_t>(0, (end - first + stride + (stride < 0 ? 1 : -1)) / stride), stride};
}

Value get_slice(const Value& value, const Value& start, const Value& stop, const Value& step) {
  if (!is_indexable(value)) value.reject("a list or a string to slice");
  const auto [first, count, stride] = resolve_slice(length(value), start, stop, step);
  if (value.is(Kind::list)) {
    List result(value.list().flavor() == List::Flavor::tuple ? List::Flavor::tuple : List::Flavor::list);
    for (int64_t i = 0; i < count; ++i) result.push(value.list()[first + i * stride]);
    return result;
  }
  const String& string = value.string();
  if (stride == 1) return value.text().part(string.offset(first), string.offset(first + count));
  Text result;
  for (int64_t i = 0, at = first; i < count; ++i, at += stride) {
    result.append(value.text(), string.offset(at), string.offset(at + 1));
  }
  return result;
}

bool has_length(const Value& value) {
  return value.is(Kind::undefined) || value.is(Kind::string) || value.is(Kind::list) || value.is(Kind::dict);
}

int64_t length(const Value& value) {
  if (!has_length(value)) value.reject("a list, a mapping or a string");
  if (value.is(Kind::list)) return value.list().size();
  if (value.is(Kind::dict)) return std::ssize(value.dict().entries());
  return value.is(Kind::string) ? value.string().length() : 0;
}

bool is_iterable(const Value& value) {
  return has_length(value) || (value.is(Kind::object) && value.object().iterator() != nullptr);
}

Iterator iterate(const Value& value) {
  if (value.is(Kind::object) && is_iterable(value)) {
    return [value] {
      const Nesting nesting;
      return (*value.object().iterator())();
    };
  }
  return [value, size = length(value), index = int64_t{0}]() mutable -> std::optional<Value> {
    spend_steps(1);
    if (index == size) return std::nullopt;
    return item_at(value, index++);
  };
}

List collect(const Value& value) {
  List result;
  const Iterator next = iterate(value);
  while (auto item = next()) result.push(*std::move(item));
  return result;
}

Value generator(Iterator next, std::initializer_list<Value> sources) {
  return std::make_shared<Generator>(std::move(next), sources);
}

List view_of(const Dict& dict, List::Flavor flavor) {
  List result(flavor);
  for (const auto& [key, value] : dict.entries()) {
    if (flavor == List::Flavor::dict_items) {
      result.push(List(List::Flavor::tuple, {key, value}));
    } else {
      result.push(flavor == List::Flavor::dict_keys ? key : value);
    }
  }
  return result;
}

}  // namespace skerry::jinja
