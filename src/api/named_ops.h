// The ops by name, for languages that cannot call C++. The table is in op_table.cpp.
#pragma once

#include <functional>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <variant>
#include <vector>

#include "graph/graph.h"

namespace skerry {

// The first stands for an optional tensor that is absent. A number may stand for a tensor of no axes.
using Value = std::variant<std::monostate, Graph*, Tensor, double, std::vector<int64_t>, std::string>;

struct Argument {
  std::string name;  // empty for one that goes by position
  Value value;
};

struct Parameter {
  Parameter(const char* name) : name(name) {}
  Parameter(const char* name, Value fallback) : name(name), fallback(std::move(fallback)) {}

  std::string name;
  std::optional<Value> fallback;
  std::string annotation;  // its type, as Python writes it
};

// One argument of a call, to be read as the type that the op wants. A mismatch is an Error that names both.
struct Given {
  std::string_view op, name;
  const Value& value;
  Graph* graph;  // of the call's tensors

  [[noreturn]] void reject(std::string_view expected) const;
  Graph& as_graph() const;
  Tensor tensor() const;
  double number() const;
  int64_t integer(int64_t lowest, int64_t highest) const;
  std::span<const int64_t> list() const;
  size_t choice(std::span<const std::string_view> names) const;
};

struct NamedOp {
  std::string name;
  std::vector<Parameter> parameters;
  size_t result_count = 1;
  std::function<std::vector<Tensor>(std::span<const Given>)> call;

  std::vector<Tensor> apply(std::span<const Argument> arguments) const;
  std::string signature() const;  // "rms_norm(x: Tensor, epsilon: float) -> Tensor"
  bool takes_graph() const { return parameters.front().annotation == "Graph"; }
};

const std::vector<NamedOp>& named_ops();
const NamedOp& find_op(std::string_view name);

Type type_named(std::string_view name);
Use use_named(std::string_view name);

}  // namespace skerry
