#include "check/cases/cases.h"

#include <cmath>
#include <set>
#include <utility>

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

#define SKERRY_TYPE(Format) Type::Format,
#define SKERRY_OP(Op) portable::Op{},
std::vector<Type> weight_formats() { return {SKERRY_FORMATS(SKERRY_TYPE)}; }
std::vector<MapOp> map_ops() { return {SKERRY_MAP_OPS(SKERRY_OP)}; }
std::vector<RowOp> row_ops() { return {SKERRY_ROW_OPS(SKERRY_OP)}; }

Tensor map_inputs(const MapOp& op, const std::function<Tensor(int)>& input) {
  const auto apply = [&]<int... kInput>(std::integer_sequence<int, kInput...>) { return map(op, {input(kInput)...}); };
  return std::visit([&]<class Op>(const Op&) { return apply(std::make_integer_sequence<int, Op::kInputs>()); }, op);
}

Tensor rope_frequencies(Scene& scene, int64_t pairs) {
  std::vector<float> frequencies(pairs);
  for (int64_t i = 0; i < pairs; ++i) frequencies[i] = std::pow(1e4, -static_cast<double>(i) / pairs);
  return scene.variable(HostTensor::from(Type::F32, {pairs}, std::move(frequencies)), Use::plain);
}

}  // namespace skerry::check
