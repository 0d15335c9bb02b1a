#include "api/named_ops.h"

#include <fmt/ranges.h>

#include <algorithm>
#include <cmath>

#include "base/overloaded.h"
#include "skerry/tensors.h"

namespace skerry {
namespace {

std::string describe(const Value& value) {
  return std::visit(Overloaded{
                        [](std::monostate) { return std::string("None"); },
                        [](Graph*) { return std::string("a graph"); },
                        [](const Tensor& tensor) { return fmt::format("a tensor of {}", format_as(tensor.shape())); },
                        [](const std::string& text) { return fmt::format("'{}'", text); },
                        [](const auto& numbers) { return fmt::format("{}", numbers); },
                    },
                    value);
}

template <class Kind>
const Kind& expect(const Given& given, std::string_view expected) {
  if (!std::holds_alternative<Kind>(given.value)) given.reject(expected);
  return std::get<Kind>(given.value);
}

}  // namespace

void Given::reject(std::string_view expected) const {
  fail("{}: {} must be {}, got {}", op, name, expected, describe(value));
}

Graph& Given::as_graph() const { return *expect<Graph*>(*this, "a graph"); }
double Given::number() const { return expect<double>(*this, "a number"); }
std::span<const int64_t> Given::list() const { return expect<std::vector<int64_t>>(*this, "a list of integers"); }

Tensor Given::tensor() const {
  if (!std::holds_alternative<double>(value) || graph == nullptr) return expect<Tensor>(*this, "a tensor");
  return graph->variable(make_variable(describe(value), {}, {static_cast<float>(number())}));
}

int64_t Given::integer(int64_t lowest, int64_t highest) const {
  constexpr int64_t kExact = int64_t{1} << 53;  // a double holds every integer below this
  lowest = std::max(lowest, 1 - kExact);
  highest = std::min(highest, kExact - 1);
  const double given = expect<double>(*this, "an integer");
  if (given != std::floor(given)) reject("an integer");
  if (given < static_cast<double>(lowest) || given > static_cast<double>(highest)) {
    reject(fmt::format("from {} to {}", lowest, highest));
  }
  return static_cast<int64_t>(given);
}

size_t Given::choice(std::span<const std::string_view> names) const {
  const auto* text = std::get_if<std::string>(&value);
  const auto found = text == nullptr ? names.end() : std::ranges::find(names, *text);
  if (found == names.end()) reject(fmt::format("one of {}", fmt::join(names, ", ")));
  return found - names.begin();
}

std::vector<Tensor> NamedOp::apply(std::span<const Argument> arguments) const {
  std::vector<const Value*> values(parameters.size());
  Graph* graph = nullptr;
  size_t position = 0;
  for (const auto& [keyword, value] : arguments) {
    const size_t index =
        keyword.empty() ? position++ : std::ranges::find(parameters, keyword, &Parameter::name) - parameters.begin();
    require(index < values.size() || !keyword.empty(), "{}: too many arguments for {}", name, signature());
    require(index < values.size(), "{}: there is no '{}' in {}", name, keyword, signature());
    require(values[index] == nullptr, "{}: {} is given twice", name, parameters[index].name);
    values[index] = &value;
    if (const auto* tensor = std::get_if<Tensor>(&value)) graph = &tensor->graph();
  }
  std::vector<Given> given;
  for (size_t i = 0; i < values.size(); ++i) {
    const Parameter& parameter = parameters[i];
    require(values[i] != nullptr || parameter.fallback, "{}: {} is missing from {}", name, parameter.name, signature());
    given.push_back({name, parameter.name, values[i] != nullptr ? *values[i] : *parameter.fallback, graph});
  }
  return call(given);
}

std::string NamedOp::signature() const {
  std::vector<std::string> parts;
  for (const Parameter& parameter : parameters) {
    parts.push_back(parameter.name + ": " + parameter.annotation);
    if (parameter.fallback) parts.back() += " = " + describe(*parameter.fallback);
  }
  return fmt::format("{}({}) -> {}", name, fmt::join(parts, ", "),
                     result_count == 1 ? "Tensor" : "tuple[Tensor, Tensor]");
}

const NamedOp& find_op(std::string_view name) {
  const auto found = std::ranges::find(named_ops(), name, &NamedOp::name);
  require(found != named_ops().end(), "there is no op named '{}'", name);
  return *found;
}

Type type_named(std::string_view name) {
  std::vector<std::string_view> names;
  for (const TypeInfo& type : all_types()) names.push_back(type.name);
  return all_types()[Given{"type", "the name", std::string(name)}.choice(names)].type;
}

Use use_named(std::string_view name) {
  constexpr std::string_view kNames[] = {"plain", "matmul", "cache", "state"};
  return static_cast<Use>(Given{"variable", "the use", std::string(name)}.choice(kNames));
}

}  // namespace skerry
