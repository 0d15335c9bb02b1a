#pragma once

#include "text/jinja/value.h"

// Reaching into values.
namespace skerry::jinja {

// `value.name` prefers a method to an item, and `value[key]` an item to a method. What is absent is undefined.
Value get_attribute(const Value& value, const Value& name);
Value get_item(const Value& value, const Value& key);

struct SliceBounds {
  int64_t start, count, step;
};

// Each of start, stop and step is a whole number or none.
SliceBounds resolve_slice(int64_t length, const Value& start, const Value& stop, const Value& step);
Value get_slice(const Value& value, const Value& start, const Value& stop, const Value& step);

bool has_length(const Value& value);
int64_t length(const Value& value);

bool is_iterable(const Value& value);
Iterator iterate(const Value& value);
List collect(const Value& value);

// A sequence that is computed as it is read, and can be read once. `sources` are the values that `next` keeps.
Value generator(Iterator next, std::initializer_list<Value> sources);

// A mapping's keys, values or items.
List view_of(const Dict& dict, List::Flavor flavor);

}  // namespace skerry::jinja
