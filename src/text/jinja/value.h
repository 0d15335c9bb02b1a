#pragma once

#include <concepts>
#include <cstdint>
#include <functional>
#include <memory>
#include <mutex>
#include <optional>
#include <span>
#include <string_view>
#include <unordered_map>
#include <vector>

#include "text/jinja/text.h"

namespace skerry::jinja {

class String;
class List;
class Dict;
class Object;
struct Arguments;

enum class Kind { undefined, none, boolean, integer, real, string, list, dict, object };

// A Python value as a template sees it. Copies are cheap, and only an Object can change.
class Value {
 public:
  Value() = default;  // undefined
  Value(std::nullptr_t) : kind_(Kind::none) {}
  template <std::integral T>
  Value(T number)
      : kind_(std::same_as<T, bool> ? Kind::boolean : Kind::integer), integer_(static_cast<int64_t>(number)) {}
  Value(double number) : kind_(Kind::real), real_(number) {}
  Value(const char* trusted) : Value(Text(trusted)) {}
  Value(Text text);
  Value(List list);
  Value(Dict dict);
  template <std::derived_from<Object> T>
  Value(std::shared_ptr<T> object) : kind_(Kind::object), heap_(std::shared_ptr<Object>(std::move(object))) {}

  // Undefined, remembering the name that was looked for.
  static Value missing(const Value& name);
  // A string marked safe for HTML: adding a plain string to it escapes that string.
  static Value markup(Text text);

  Kind kind() const { return kind_; }
  bool is(Kind kind) const { return kind_ == kind; }
  bool is_whole() const { return is(Kind::boolean) || is(Kind::integer); }
  bool is_number() const { return is_whole() || is(Kind::real); }
  bool is_markup() const { return is(Kind::string) && integer_ != 0; }
  bool is_hashable() const;
  bool is_same(const Value& other) const;
  bool truthy() const;
  std::string_view type_name() const;
  int depth() const;

  // Each is an Error for a value of another kind.
  int64_t integer() const;
  double real() const;
  const String& string() const;
  const Text& text() const;
  std::string_view view() const { return text().view(); }
  const List& list() const;
  const Dict& dict() const;
  Object& object() const;
  void require_defined() const;
  [[noreturn]] void reject(std::string_view expected) const;

 private:
  Kind kind_ = Kind::undefined;
  union {
    int64_t integer_ = 0;
    double real_;
  };
  std::shared_ptr<void> heap_;
};

// Yields the next item, or nothing at the end.
using Iterator = std::function<std::optional<Value>()>;

// The depth of a value that holds `item` and was `depth` deep without it. Bounding this bounds every recursion over
// values, destruction too.
int depth_holding(int depth, const Value& item);

// Text that is indexed by character.
class String {
 public:
  explicit String(Text text) : text_(std::move(text)) {}
  const Text& text() const { return text_; }
  int64_t length() const;
  // Where character `index` starts; length() gives the end.
  size_t offset(int64_t index) const;
  int64_t index_at(size_t offset) const;

 private:
  const std::vector<uint32_t>& offsets() const;

  Text text_;
  mutable Reservation reservation_{sizeof(String)};
  mutable std::once_flag indexed_;
  mutable std::vector<uint32_t> offsets_;  // empty for ASCII
};

class List {
 public:
  // Python types that differ in how they print and in what they allow.
  enum class Flavor { list, tuple, range, dict_keys, dict_values, dict_items };

  explicit List(Flavor flavor = Flavor::list) : flavor_(flavor) {}
  List(Flavor flavor, std::initializer_list<Value> items);
  static List range(int64_t start, int64_t stop, int64_t step);

  void push(Value item);
  int64_t size() const { return size_; }
  Value operator[](int64_t index) const;
  // The start, stop and step of a range.
  std::span<const Value> range_bounds() const { return items_; }
  Flavor flavor() const { return flavor_; }
  bool is_view() const { return flavor_ > Flavor::range; }
  int depth() const { return depth_; }

 private:
  Flavor flavor_;
  int depth_ = 1;
  int64_t size_ = 0;
  Reservation reservation_{sizeof(List)};
  std::vector<Value> items_;  // a range keeps only its bounds
};

// A mapping that keeps the order of insertion.
class Dict {
 public:
  struct Entry {
    Value key, value;
  };

  void set(const Value& key, Value value);
  const Value* find(const Value& key) const;
  void clear();
  std::span<const Entry> entries() const { return entries_; }
  int depth() const { return depth_; }

 private:
  int depth_ = 1;
  Reservation reservation_{sizeof(Dict)};
  std::vector<Entry> entries_;
  std::unordered_multimap<size_t, size_t> by_hash_;  // only once there are too many entries to scan
};

// Anything that is not plain data: functions, macros, namespaces, loops and generators.
class Object {
 public:
  virtual ~Object() = default;
  virtual std::string_view type_name() const = 0;
  virtual Value attribute(const Value& name) { return Value::missing(name); }
  virtual bool callable() const { return false; }
  virtual Value call(const Arguments& arguments);
  // Null unless it can be iterated.
  virtual Iterator* iterator() { return nullptr; }
  // Its spelling, if it is a whole number too large for 64 bits.
  virtual std::string_view digits() const { return {}; }
  int depth() const { return depth_; }

 protected:
  // To be called for each value that the object keeps.
  void holds(const Value& value) { depth_ = depth_holding(depth_, value); }

 private:
  int depth_ = 1;
  Reservation reservation_{256};
};

}  // namespace skerry::jinja
