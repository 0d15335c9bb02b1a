#include "files/metadata.h"

#include <limits>
#include <type_traits>

#include "base/error.h"

namespace skerry {
namespace {

template <class T>
constexpr bool kIsArray = false;
template <class T>
constexpr bool kIsArray<std::vector<T>> = true;

// Integers and flags widen to any number. Fractions never become integers, nor numbers flags.
template <class From, class To>
constexpr bool converts() {
  if constexpr (kIsArray<From> && kIsArray<To>) {
    return converts<typename From::value_type, typename To::value_type>();
  } else if constexpr (std::is_floating_point_v<To>) {
    return std::is_arithmetic_v<From>;
  } else {
    return std::is_same_v<To, int64_t> ? std::is_integral_v<From> : std::is_same_v<From, To>;
  }
}

template <class T>
const char* kind() {
  if constexpr (std::is_same_v<T, std::vector<std::string>>) {
    return "an array of strings";
  } else if constexpr (kIsArray<T>) {
    return std::is_integral_v<typename T::value_type> ? "an array of integers" : "an array of numbers";
  } else if constexpr (std::is_arithmetic_v<T>) {
    return std::is_same_v<T, bool> ? "true or false" : std::is_integral_v<T> ? "an integer" : "a number";
  } else {
    return "a string";
  }
}

template <class Wanted>
[[noreturn]] void wrong_kind(std::string_view key, const Metadata::Value& value) {
  fail("the key {} should be {}, but is {}", key, kind<Wanted>(),
       std::visit([]<class Stored>(const Stored&) { return kind<Stored>(); }, value));
}

}  // namespace

Metadata::Value::Value(const Value& other)
    : Variant(std::visit([](const auto& value) { return Variant(value); }, other)) {}

void Metadata::set(std::string key, Value value) { entries_.insert_or_assign(std::move(key), std::move(value)); }

void Metadata::erase(std::string_view key) { entries_.erase(std::string(key)); }

bool Metadata::contains(std::string_view key) const { return entries_.contains(key); }

bool Metadata::is_array(std::string_view key) const {
  const auto entry = entries_.find(key);
  return entry != entries_.end() && std::visit([]<class T>(const T&) { return kIsArray<T>; }, entry->second);
}

template <class T>
std::optional<T> Metadata::find(std::string_view key) const {
  const auto entry = entries_.find(key);
  if (entry == entries_.end()) return std::nullopt;
  const auto convert = [&]<class Stored>(const Stored& value) -> T {
    if constexpr (!converts<Stored, T>()) {
      wrong_kind<T>(key, entry->second);
    } else if constexpr (kIsArray<T>) {
      return T(value.begin(), value.end());
    } else {
      if constexpr (std::is_same_v<Stored, uint64_t> && std::is_integral_v<T>) {
        require(value <= uint64_t{std::numeric_limits<int64_t>::max()}, "the key {} is too large: {}", key, value);
      }
      return static_cast<T>(value);
    }
  };
  return std::visit(convert, entry->second);
}

template <class T>
T Metadata::get(std::string_view key) const {
  std::optional<T> value = find<T>(key);
  require(value.has_value(), "the key {} is missing", key);
  return *std::move(value);
}

std::span<const std::string> Metadata::strings(std::string_view key) const {
  const auto entry = entries_.find(key);
  if (entry == entries_.end()) return {};
  const auto* values = std::get_if<std::vector<std::string>>(&entry->second);
  if (values == nullptr) wrong_kind<std::vector<std::string>>(key, entry->second);
  return *values;
}

#define SKERRY_READABLE_AS(T)                                          \
  template std::optional<T> Metadata::find<T>(std::string_view) const; \
  template T Metadata::get<T>(std::string_view) const;
SKERRY_READABLE_AS(int64_t)
SKERRY_READABLE_AS(double)
SKERRY_READABLE_AS(bool)
SKERRY_READABLE_AS(std::string)
SKERRY_READABLE_AS(std::vector<int64_t>)
SKERRY_READABLE_AS(std::vector<float>)

}  // namespace skerry
