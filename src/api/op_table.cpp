// What C and Python can call. An elementwise op without parameters is found by itself, and any other takes one entry.
#include <fmt/format.h>

#include <algorithm>

#include "api/bind_op.h"

namespace skerry {

template <>
inline const std::vector<std::string_view> kNames<RopePairs>{"adjacent", "split_halves"};

namespace {

NamedOp bind_map(const MapOp& map_op) {
  static const std::vector<Parameter> names[] = {{"x"}, {"a", "b"}, {"a", "b", "c"}, {"a", "b", "c", "d"}};
  NamedOp op{std::string(op_name(map_op)), names[input_count(map_op) - 1]};
  for (Parameter& input : op.parameters) input.annotation = op.parameters.size() == 1 ? "Tensor" : "Tensor | float";
  op.call = [map_op](std::span<const Given> given) -> std::vector<Tensor> {
    std::vector<Tensor> inputs(given.size());
    std::ranges::transform(given, inputs.begin(), &Given::tensor);
    return {inputs.size() == 1 ? map(map_op, {inputs[0]}) : map(map_op, {inputs[0], inputs[1]})};
  };
  return op;
}

template <class... Ops>
void add_maps(std::vector<NamedOp>& ops, std::type_identity<std::variant<Ops...>>) {
  ((std::is_empty_v<Ops> ? ops.push_back(bind_map(Ops{})) : void()), ...);
}

Tensor attention_with(const Tensor& q, const Tensor& k, const Tensor& v, const Tensor& keys, const Tensor& values,
                      const Tensor& positions, const Tensor& sequences, const Tensor& page_table, float scale,
                      int32_t window) {
  return attention(q, k, v, {keys, values}, {positions, sequences, page_table}, {.scale = scale, .window = window});
}

#define OP(function, ...) bind_op(#function, function, {__VA_ARGS__})

std::vector<NamedOp> make_table() {
  std::vector<NamedOp> ops = {
      OP(reshape, "x", "shape"),
      OP(slice, "x", "axis", "start", "size"),
      OP(dense, "x"),
      OP(get_rows, "table", "indices"),
      OP(rms_norm, "x", "epsilon"),
      OP(layer_norm, "x", "epsilon"),
      OP(matmul, "x", "weights"),
      OP(rope_table, "positions", "frequencies", {"magnitude", 1.}),
      OP(rope, "x", "table", "pairs"),
      bind_op("attention", attention_with,
              {"q", "k", "v", "keys", "values", "positions", "sequences", "page_table", "scale", {"window", 0.}}),
      OP(sample, "logits", "options", "adjustments"),
  };
  add_maps(ops, std::type_identity<MapOp>());
  return ops;
}

}  // namespace

const std::vector<NamedOp>& named_ops() {
  static const std::vector<NamedOp> ops = make_table();
  return ops;
}

}  // namespace skerry
