// Makes a NamedOp of a C++ function, whose parameters' types say how to read each argument.
#pragma once

#include <concepts>
#include <limits>
#include <utility>

#include "api/named_ops.h"
#include "graph/ops.h"
#include "op_fields.h"

namespace skerry {

// Each type has an annotation() and a read(given).
template <class T>
struct Reader;

// An enum's names, in order.
template <class Enum>
inline const std::vector<std::string_view> kNames;

#define SKERRY_NAMES(Enum, ...) \
  template <>                   \
  inline const std::vector<std::string_view> kNames<portable::Enum>{__VA_ARGS__};
SKERRY_OP_ENUMS(SKERRY_NAMES)
#undef SKERRY_NAMES

template <>
struct Reader<Graph> {
  static std::string annotation() { return "Graph"; }
  static Graph& read(const Given& given) { return given.as_graph(); }
};

template <>
struct Reader<Tensor> {
  static std::string annotation() { return "Tensor"; }
  static Tensor read(const Given& given) { return given.tensor(); }
};

template <>
struct Reader<std::optional<Tensor>> {
  static std::string annotation() { return "Tensor | None"; }
  static Tensor read(const Given& given) { return given.value.index() == 0 ? Tensor() : given.tensor(); }
};

template <>
struct Reader<float> {
  static std::string annotation() { return "float"; }
  static float read(const Given& given) { return static_cast<float>(given.number()); }
};

template <std::integral Integer>
struct Reader<Integer> {
  static std::string annotation() { return std::same_as<Integer, bool> ? "bool" : "int"; }
  static Integer read(const Given& given) {
    return given.integer(std::numeric_limits<Integer>::min(), std::numeric_limits<Integer>::max());
  }
};

template <>
struct Reader<Shape> {
  static std::string annotation() { return "collections.abc.Sequence[int]"; }
  static Shape read(const Given& given) { return Shape(given.list()); }
};

template <>
struct Reader<std::vector<int32_t>> : Reader<Shape> {
  static std::vector<int32_t> read(const Given& given) {
    for (const int64_t value : given.list()) {
      if (!std::in_range<int32_t>(value)) given.reject("a list of 32-bit integers");
    }
    return {given.list().begin(), given.list().end()};
  }
};

template <>
struct Reader<Type> {
  static std::string annotation() { return "str"; }
  static Type read(const Given& given) {
    if (!std::holds_alternative<std::string>(given.value)) given.reject("a type's name");
    return type_named(std::get<std::string>(given.value));
  }
};

template <class Enum>
  requires std::is_enum_v<Enum>
struct Reader<Enum> {
  static std::string annotation() {
    std::string names;
    for (const std::string_view name : kNames<Enum>) names.append(names.empty() ? "'" : ", '").append(name) += "'";
    return "typing.Literal[" + names + "]";
  }
  static Enum read(const Given& given) { return static_cast<Enum>(given.choice(kNames<Enum>)); }
};

// Takes a function that gives one tensor, or a struct of two. A lambda needs a + before it.
template <class Result, class... Args>
NamedOp bind_op(const char* name, Result (*function)(Args...), const Parameter (&parameters)[sizeof...(Args)]) {
  NamedOp op{name, {std::begin(parameters), std::end(parameters)}, std::same_as<Result, Tensor> ? 1u : 2u};
  auto parameter = op.parameters.begin();
  (((parameter++)->annotation = Reader<std::remove_cvref_t<Args>>::annotation()), ...);
  op.call = [function](std::span<const Given> given) -> std::vector<Tensor> {
    const Result result = [&]<size_t... I>(std::index_sequence<I...>) {
      return function(Reader<std::remove_cvref_t<Args>>::read(given[I])...);
    }(std::index_sequence_for<Args...>());
    if constexpr (std::same_as<Result, Tensor>) {
      return {result};
    } else {
      const auto& [first, second] = result;
      return {first, second};
    }
  };
  return op;
}

// Every op of src/portable, under its own name.
std::vector<NamedOp> portable_ops();

}  // namespace skerry
