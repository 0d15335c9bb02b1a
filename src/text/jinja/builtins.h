#pragma once

#include <array>
#include <string_view>
#include <unordered_map>

#include "text/jinja/value.h"

// What a template can call: filters, tests, methods and global functions.
namespace skerry::jinja {

struct Parameter {
  std::string_view name;
  std::optional<Value> fallback;  // required without one
};

struct Arguments {
  std::vector<Value> positional;
  Dict named;

  // One value for each parameter. An argument that is missing, unknown or given twice is an Error.
  template <size_t N>
  std::array<Value, N> bind(const Parameter (&parameters)[N]) const {
    std::array<Value, N> values;
    bind(parameters, values);
    return values;
  }
  void bind(std::span<const Parameter> parameters, std::span<Value> values) const;
  Value only(std::string_view name, std::optional<Value> fallback = std::nullopt) const;
  // All the arguments as one value.
  Value bundle() const;
};

// A filter, a test or a method, applied to `self`.
using Builtin = Value (*)(const Value& self, const Arguments& arguments);
using BuiltinTable = std::unordered_map<std::string_view, Builtin>;

// Lets a function of `self` alone serve as a Builtin.
template <auto function>
Value without_arguments(const Value& self, const Arguments& arguments) {
  arguments.bind({}, {});
  return function(self);
}

Value apply_filter(std::string_view name, const Value& self, const Arguments& arguments);
Value apply_test(std::string_view name, const Value& self, const Arguments& arguments);
bool is_filter(std::string_view name);
const BuiltinTable& sequence_filters();

// The method bound to `self`. One that would change `self` exists but is undefined, as in Jinja2's sandbox.
std::optional<Value> find_method(const Value& self, const Value& name);
const BuiltinTable& string_methods();
Value bind_function(Builtin function, Value self);

// The only thing that a template can change.
class Namespace : public Object {
 public:
  std::string_view type_name() const override { return "namespace"; }
  Value attribute(const Value& name) override;
  Dict attributes;
};

// Owns a rendering's namespaces. They can form cycles and long chains, so it empties them all before freeing any.
class Namespaces {
 public:
  Namespaces() = default;
  Namespaces(const Namespaces&) = delete;
  Namespaces& operator=(const Namespaces&) = delete;
  ~Namespaces();
  Value create(Dict attributes);

 private:
  std::vector<std::shared_ptr<Namespace>> all_;
};

// range, namespace, raise_exception and the like.
Dict global_functions(Namespaces& namespaces);

// The indices 0 to count - 1, stably sorted by their keys.
std::vector<int64_t> sorted_order(int64_t count, const std::function<Value(int64_t)>& key, bool reverse);
// Towards zero; an Error if that does not fit.
int64_t truncate(double number);
// The text of a string, or null for none.
const Text* optional_text(const Value& value);

}  // namespace skerry::jinja
