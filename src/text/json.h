// A JSON value that is cheap to compile and to write. It keeps the order of keys and the spelling of numbers.
#pragma once

#include <concepts>
#include <cstdint>
#include <initializer_list>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

namespace skerry {

class Json {
 public:
  enum class Kind { null, boolean, number, string, array, object };
  struct Member;

  static constexpr int kMaxDepth = 128, kMaxValues = 1 << 21;

  // Text that is malformed, or past a limit, is an Error. A byte order mark may come first.
  static Json parse(std::string_view text);
  static std::optional<Json> try_parse(std::string_view text);

  static Json object();
  static Json array();
  static Json array_of(Json only);

  Json();
  Json(std::nullptr_t);
  Json(bool value);
  Json(int64_t value);
  Json(float value);  // null unless it is finite
  Json(double value);
  Json(std::string value);
  Json(std::string_view value);
  Json(const char* value);
  Json(std::initializer_list<Member> members);
  template <std::integral T>
  Json(T value) : Json(static_cast<int64_t>(value)) {}
  template <class T>
  Json(const std::optional<T>& value) : Json(value ? Json(*value) : Json()) {}
  template <class T>
  Json(const std::vector<T>& values) : Json(array()) {
    for (const T& value : values) push(value);
  }

  Json(const Json& other);
  Json(Json&& other) noexcept;
  Json& operator=(const Json& other);
  Json& operator=(Json&& other) noexcept;
  ~Json();

  Kind kind() const { return kind_; }
  bool is_null() const { return kind_ == Kind::null; }
  bool is_boolean() const { return kind_ == Kind::boolean; }
  bool is_number() const { return kind_ == Kind::number; }
  bool is_string() const { return kind_ == Kind::string; }
  bool is_array() const { return kind_ == Kind::array; }
  bool is_object() const { return kind_ == Kind::object; }
  std::string_view kind_name() const;  // as JSON Schema has it

  bool is(std::string_view string) const { return is_string() && text_ == string; }
  bool is_true() const { return is_boolean() && text_ == "true"; }
  bool is_false() const { return is_boolean() && text_ == "false"; }

  // A string's value, or how a number or a boolean is spelled.
  const std::string& text() const { return text_; }
  double number() const;
  // Nothing unless it is a whole number within 64 bits.
  std::optional<int64_t> integer() const;

  // An array's items, or an object's values in the order of its keys.
  std::span<const Json> items() const { return items_; }
  std::span<const std::string> keys() const { return keys_; }
  size_t size() const { return items_.size(); }

  // These take time in proportion to the object's size. Of two equal keys, the later one counts.
  const Json* find(std::string_view key) const;
  const Json& operator[](std::string_view key) const;  // null if it is absent
  Json& set(std::string_view key, Json value);

  Json& add(std::string key, Json value);  // of a key that is not there yet
  Json& push(Json value);

  // Always valid JSON: bytes that are not UTF-8 become U+FFFD.
  std::string dump() const;

 private:
  class Reader;

  Json(Kind kind, std::string text);
  void write(std::string& out) const;

  Kind kind_ = Kind::null;
  std::string text_;
  std::vector<std::string> keys_;
  std::vector<Json> items_;
};

struct Json::Member {
  std::string_view key;
  Json value;
};

}  // namespace skerry
