#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <variant>
#include <vector>

namespace skerry {

// A model's keys and values, under GGUF's names.
class Metadata {
 public:
  template <class... Scalars>
  using ScalarOrArray = std::variant<Scalars..., std::vector<Scalars>...>;
  // GGUF's value types, kept exactly so that a file can be written back.
  using Variant = ScalarOrArray<uint8_t, int8_t, uint16_t, int16_t, uint32_t, int32_t, uint64_t, int64_t, float, double,
                                bool, std::string>;
  // GCC 12's variant crashes if an allocation fails in its own copy constructor.
  struct Value : Variant {
    using Variant::Variant;
    Value(const Value& other);
    Value(Value&&) noexcept = default;
    Value& operator=(Value&&) noexcept = default;
  };

  void set(std::string key, Value value);
  void erase(std::string_view key);
  bool contains(std::string_view key) const;
  bool is_array(std::string_view key) const;
  const std::map<std::string, Value, std::less<>>& entries() const { return entries_; }

  // T is int64_t, double, bool, std::string, std::vector<int64_t> or std::vector<float>; numbers of any stored width
  // convert. A value of another kind is an Error that names the key, and so is a missing key in get().
  template <class T>
  std::optional<T> find(std::string_view key) const;
  template <class T>
  T get(std::string_view key) const;

  // An array of strings, not copied. Empty if the key is missing.
  std::span<const std::string> strings(std::string_view key) const;

 private:
  std::map<std::string, Value, std::less<>> entries_;
};

}  // namespace skerry
