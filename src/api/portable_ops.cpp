// Makes a NamedOp of each op in src/portable. Its inputs come first, and then its fields, with their defaults.
#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <tuple>

#include "api/bind_op.h"
#include "base/parse_double.h"

namespace skerry {
namespace {

// The names of an op's fields, and references to them.
template <class Op>
  requires std::is_empty_v<Op>
auto fields_of(Op&) {
  return std::pair(std::string_view(), std::tuple());
}

#define SKERRY_FIELDS(Op, ...)                                               \
  auto fields_of(portable::Op& bound_op) {                                   \
    auto& [__VA_ARGS__] = bound_op;                                          \
    return std::pair(std::string_view(#__VA_ARGS__), std::tie(__VA_ARGS__)); \
  }
SKERRY_OP_FIELDS(SKERRY_FIELDS)

// The integers of a field that is given as a list.
auto cells(Window& window) { return std::array{&window.size, &window.stride, &window.padding, &window.dilation}; }

template <class Integer, size_t kCount>
auto cells(Integer (&array)[kCount]) {
  std::array<Integer*, kCount> all{};
  std::ranges::transform(array, all.begin(), [](Integer& cell) { return &cell; });
  return all;
}

auto cells(portable::Coord& coord) { return cells(coord.axis); }

template <class T>
Parameter parameter_for(const std::string& name, T& field) {
  Parameter parameter(name.c_str());
  if constexpr (std::is_enum_v<T>) {
    parameter.fallback = std::string(kNames<T>.at(static_cast<size_t>(field)));
  } else if constexpr (std::is_arithmetic_v<T>) {
    const std::string digits = fmt::format("{}", +field);  // so that 0.01f shows as 0.01
    parse_double(digits.data(), digits.data() + digits.size(), std::get<double>(parameter.fallback.emplace(0.0)));
  } else {
    std::vector<int64_t> list;
    for (const auto* cell : cells(field)) list.push_back(*cell);
    parameter.fallback = std::move(list);
  }
  parameter.annotation = Reader<std::conditional_t<std::is_scalar_v<T>, T, Shape>>::annotation();
  return parameter;
}

template <class T>
void read_field(const Given& given, T& field) {
  if constexpr (std::is_scalar_v<T>) {
    field = Reader<T>::read(given);
  } else {
    const auto all = cells(field);
    const std::vector<int32_t> list = Reader<std::vector<int32_t>>::read(given);
    if (list.size() != all.size()) given.reject(fmt::format("a list of {} integers", all.size()));
    for (size_t i = 0; i < all.size(); ++i) *all[i] = list[i];
  }
}

using Tensors = std::vector<Tensor>;

Tensors apply_op(const MapOp& op, Graph*, const Tensors& inputs) { return {map(op, inputs)}; }
Tensors apply_op(const MoveOp& op, Graph*, const Tensors& inputs) { return {rearrange(op, inputs)}; }

Tensors apply_op(const IndexOp& op, Graph* graph, const Tensors& inputs) {
  return {graph != nullptr ? index(*graph, op, inputs) : index(op, inputs)};
}

Tensors apply_op(const RowOp& op, Graph*, const Tensors& inputs) {
  return {map_rows(op, inputs[0], {inputs.begin() + 1, inputs.end()})};
}

Tensors apply_op(const ScanOp& op, Graph*, const Tensors& inputs) {
  const Scanned scanned = scan(op, {inputs.begin(), inputs.end() - 1}, inputs.back());
  return {scanned.out, scanned.state};
}

// `set_fields` reads the arguments that follow the tensors.
template <class Family>
NamedOp bind_family(const Family& plain, const std::vector<Parameter>& fields,
                    Family (*set_fields)(std::span<const Given>)) {
  constexpr bool kScans = std::same_as<Family, ScanOp>;
  constexpr const char* kInputs[portable::kMaxInputs] = {"a", "b", "c", "d", "e"};
  const int count = input_count(plain);
  NamedOp op{std::string(op_name(plain)), {}, kScans ? 2u : 1u};
  const auto add = [&](const char* name, const char* type) { op.parameters.emplace_back(name).annotation = type; };
  if (count == 0) add("graph", "Graph");
  for (int i = 0; i < count; ++i) {
    add(count == 1 ? "x" : kInputs[i], count > 1 && std::same_as<Family, MapOp> ? "Tensor | float" : "Tensor");
  }
  if (kScans) add("state", "Tensor");
  op.call = [=, leading = op.parameters.size()](std::span<const Given> given) {
    Tensors inputs(count == 0 ? 0 : leading);
    std::ranges::transform(given.first(inputs.size()), inputs.begin(), &Given::tensor);
    return apply_op(set_fields(given.subspan(leading)), count == 0 ? &given[0].as_graph() : nullptr, inputs);
  };
  op.parameters.insert(op.parameters.end(), fields.begin(), fields.end());
  return op;
}

template <class Family, class Op>
NamedOp bind_portable() {
  Op plain;
  auto fields = fields_of(plain);
  std::vector<Parameter> parameters;
  const auto add = [&](auto& field) {
    std::string_view& names = fields.first;
    parameters.push_back(parameter_for(std::string(names.substr(0, names.find(','))), field));
    names.remove_prefix(std::min(names.find(' '), names.size() - 1) + 1);
  };
  std::apply([&](auto&... field) { (add(field), ...); }, fields.second);
  return bind_family<Family>(plain, parameters, [](std::span<const Given> given) -> Family {
    Op op;
    [[maybe_unused]] size_t next = 0;
    std::apply([&](auto&... field) { (read_field(given[next++], field), ...); }, fields_of(op).second);
    return op;
  });
}

template <class... Ops>
void add_family(std::vector<NamedOp>& ops, std::type_identity<std::variant<Ops...>>) {
  (ops.push_back(bind_portable<std::variant<Ops...>, Ops>()), ...);
}

}  // namespace

std::vector<NamedOp> portable_ops() {
  std::vector<NamedOp> ops;
  add_family(ops, std::type_identity<MapOp>());
  add_family(ops, std::type_identity<MoveOp>());
  add_family(ops, std::type_identity<IndexOp>());
  add_family(ops, std::type_identity<RowOp>());
  add_family(ops, std::type_identity<ScanOp>());
  return ops;
}

}  // namespace skerry
