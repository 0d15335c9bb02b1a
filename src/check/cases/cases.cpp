#include "check/cases/cases.h"

#include <set>

namespace skerry::check {

std::vector<Case> Cases::select(const Selection& selection) const {
  std::vector<Case> selected;
  std::set<std::string> ops;
  for (const Case& one : all_) {
    ops.insert(one.op);
    const bool op_matches = selection.op.empty() || one.op == selection.op;
    if (op_matches && one.name.find(selection.text) != std::string::npos) selected.push_back(one);
  }
  if (!selection.op.empty() && !ops.contains(selection.op)) {
    std::string known;
    for (const std::string& op : ops) known += (known.empty() ? "" : ", ") + op;
    fail("the op must be one of {}; got '{}'", known, selection.op);
  }
  require(!selected.empty(), "no case has '{}' in its name", selection.text);
  return selected;
}

Cases all_cases() {
  Cases cases;
  for (const auto add :
       {add_portable_cases, add_move_cases, add_layer_cases, add_get_rows_cases, add_matmul_cases, add_experts_cases,
        add_attention_cases, add_delta_net_cases, add_sample_cases, add_transformer_cases}) {
    add(cases);
  }
  return cases;
}

#define SKERRY_TYPE(Format) Type::Format,
#define SKERRY_OP(Op) portable::Op{},
std::vector<Type> weight_formats() { return {SKERRY_FORMATS(SKERRY_TYPE)}; }
std::vector<MapOp> map_ops() { return {SKERRY_MAP_OPS(SKERRY_OP)}; }
std::vector<RowOp> row_ops() { return {SKERRY_ROW_OPS(SKERRY_OP)}; }

Tensor map_inputs(const MapOp& op, const std::function<Tensor(int)>& input) {
  std::vector<Tensor> inputs(input_count(op));
  for (int i = 0; i < input_count(op); ++i) inputs[i] = input(i);
  return map(op, inputs);
}

Tensor map_row_inputs(const RowOp& op, const std::function<Tensor(int)>& input) {
  const Tensor x = input(0);
  std::vector<Tensor> others(input_count(op) - 1);
  for (int i = 1; i < input_count(op); ++i) others[i - 1] = input(i);
  return map_rows(op, x, others);
}

Tensor rope_frequencies(Scene& scene, int64_t pairs) {
  return scene.variable(HostTensor::from(Type::F32, {pairs}, skerry::rope_frequencies(pairs, 1e4f)), Use::plain);
}

}  // namespace skerry::check
