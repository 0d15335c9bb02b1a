// The methods of mappings and lists, and how any method is found.
#include <algorithm>

#include "base/error.h"
#include "text/jinja/access.h"
#include "text/jinja/builtins.h"
#include "text/jinja/operators.h"

namespace skerry::jinja {
namespace {

class BoundFunction : public Object {
 public:
  BoundFunction(Builtin function, Value self) : function_(function), self_(std::move(self)) { holds(self_); }
  std::string_view type_name() const override { return "function"; }
  bool callable() const override { return true; }
  Value call(const Arguments& arguments) override { return function_(self_, arguments); }

 private:
  Builtin function_;
  Value self_;
};

template <List::Flavor flavor>
Value view(const Value& self) {
  return view_of(self.dict(), flavor);
}

Value copy(const Value& self) { return self; }

Value get(const Value& self, const Arguments& arguments) {
  const auto [key, fallback] = arguments.bind({{"key"}, {"default", Value(nullptr)}});
  const Value* found = self.dict().find(key);
  return found != nullptr ? *found : fallback;
}

Value count(const Value& self, const Arguments& arguments) {
  const Value wanted = arguments.only("value");
  int64_t matches = 0;
  for (int64_t i = 0; i < self.list().size(); ++i) matches += equal(self.list()[i], wanted) ? 1 : 0;
  return matches;
}

Value index(const Value& self, const Arguments& arguments) {
  const Value wanted = arguments.only("value");
  for (int64_t i = 0; i < self.list().size(); ++i) {
    if (equal(self.list()[i], wanted)) return i;
  }
  fail("index() did not find the value in the list");
}

// A null entry is a method that would change its value.
const BuiltinTable* methods_of(const Value& self) {
  static const BuiltinTable dict = {
      {"items", without_arguments<view<List::Flavor::dict_items>>},
      {"keys", without_arguments<view<List::Flavor::dict_keys>>},
      {"values", without_arguments<view<List::Flavor::dict_values>>},
      {"copy", without_arguments<copy>},
      {"get", get},
      {"clear", nullptr},
      {"pop", nullptr},
      {"popitem", nullptr},
      {"setdefault", nullptr},
      {"update", nullptr},
  };
  static const BuiltinTable list = {{"copy", without_arguments<copy>}, {"count", count}, {"index", index}};
  if (self.is(Kind::dict)) return &dict;
  if (self.is(Kind::list)) return &list;
  return self.is(Kind::string) ? &string_methods() : nullptr;
}

}  // namespace

Value bind_function(Builtin function, Value self) { return std::make_shared<BoundFunction>(function, std::move(self)); }

std::optional<Value> find_method(const Value& self, const Value& name) {
  const BuiltinTable* methods = methods_of(self);
  if (methods == nullptr) return std::nullopt;
  spend_bytes(name.view().size());
  const auto found = methods->find(name.view());
  if (found == methods->end()) return std::nullopt;
  return found->second != nullptr ? bind_function(found->second, self) : Value::missing(name);
}

}  // namespace skerry::jinja
