#include "graph/step.h"

#include <algorithm>
#include <numeric>
#include <unordered_set>

#include "base/overloaded.h"
#include "portable/cache.h"

namespace skerry {
namespace {

std::string matmul_label(const MatmulStep& step) {
  std::string types;
  bool has_bias = false;
  for (const MatmulStep::Part& part : step.parts) {
    types += types.empty() ? ' ' : '+';
    types += format_as(part.weights.type);
    has_bias = has_bias || part.bias;
  }
  std::string text = step.norm.weight ? "norm+matmul" : "matmul";
  if (has_bias) text += "+bias";
  if (step.gate) text.append("+").append(op_name(*step.gate));
  if (step.residual) text += "+residual";
  return text + types;
}

std::string experts_label(const ExpertsStep& step) {
  std::string text = step.norm.weight ? "norm+experts" : "experts";
  if (step.parts[0].bias || step.parts.back().bias) text += "+bias";
  if (step.gate) text.append("+").append(op_name(*step.gate));
  if (step.shares) text += "+mix";
  if (step.residual) text += "+residual";
  return text + " " + info(step.parts[0].weights.type).name;
}

std::string attention_label(const AttentionStep& step) {
  std::string text = step.q_norm.weight || step.k_norm.weight || step.v_norm.weight ? "norm+" : "";
  return text + (step.rope_table ? "rope+attention" : "attention");
}

}  // namespace

// Keys gain from the widest mixing, since queries are large where they are. Values do not.
int32_t AttentionStep::key_mixing() const {
  constexpr int64_t kWidest = 256;
  return info(keys.type).block_weights > 1 ? static_cast<int32_t>(std::gcd(keys.shape[3], kWidest)) : 1;
}

int32_t AttentionStep::value_mixing() const { return info(values.type).block_weights > 1 ? portable::kCacheBlock : 1; }

void merge_axes(std::vector<Operand>& inputs, Operand& out) {
  const Shape shape = out.shape;
  const std::vector<Operand> given = inputs;
  out.shape = {1, 1, 1, 1};
  for (Operand& input : inputs) input.strides = {0, 0, 0, 1};
  for (int axis = -1, merged = -1; axis >= -shape.rank(); --axis) {
    if (shape[axis] == 1) continue;
    bool continues = true;
    for (size_t i = 0; i < inputs.size(); ++i) {
      continues = continues && given[i].strides[axis] == inputs[i].strides[merged] * out.shape[merged];
    }
    if (!continues) {
      if (out.shape[merged] > 1) --merged;
      for (size_t i = 0; i < inputs.size(); ++i) inputs[i].strides[merged] = given[i].strides[axis];
    }
    out.shape[merged] *= shape[axis];
  }
  out.strides = dense_strides(out.shape);
  for (Operand& input : inputs) input.shape = out.shape;
}

bool bring_dense_axis_near(std::vector<Operand>& inputs, Operand& out) {
  for (const Operand& input : inputs) {
    for (int axis = -2; axis >= -out.shape.rank(); --axis) {
      if (input.strides[-1] <= 1 || input.strides[axis] != 1 || out.shape[axis] == 1) continue;
      const auto swap_in = [&](Operand& operand) {
        std::swap(operand.shape[axis], operand.shape[-2]);
        std::swap(operand.strides[axis], operand.strides[-2]);
      };
      std::ranges::for_each(inputs, swap_in);
      swap_in(out);
      return true;
    }
  }
  return false;
}

int varying_inputs(const RowStep& step) {
  int count = static_cast<int>(step.inputs.size());
  while (count > 1 && step.inputs[count - 1].strides[-1] == 0) --count;
  return count;
}

std::string label(const Step& step) {
  return std::visit(Overloaded{
                        [](const GetRowsStep& s) { return "get_rows " + info(s.table.type).name; },
                        [](const MatmulStep& s) { return matmul_label(s); },
                        [](const ExpertsStep& s) { return experts_label(s); },
                        [](const RouteStep&) { return std::string("route"); },
                        [](const DeltaNetStep&) { return std::string("delta_net"); },
                        [](const AttentionStep& s) { return attention_label(s); },
                        [](const BlockScoresStep&) { return std::string("block_scores"); },
                        [](const SampleStep&) { return std::string("sample"); },
                        [](const CollectiveStep& s) {
                          return std::string(s.kind == Collective::sum ? "sum of ranks" : "gather from ranks");
                        },
                        [](const auto& s) { return std::string(op_name(s.op)); },
                    },
                    step);
}

StepOperands<Operand> operands(Step& step) {
  StepOperands<Operand> all;
  std::visit(
      Overloaded{
          [&](GetRowsStep& s) { all = {{&s.table, &s.indices}, {&s.out}}; },
          [&](MatmulStep& s) {
            all.inputs = {&s.x, &s.norm.weight};
            for (MatmulStep::Part& part : s.parts) {
              all.inputs.insert(all.inputs.end(), {&part.weights, &part.bias});
              all.outputs.push_back(&part.out);
            }
            all.inputs.push_back(&s.residual);
          },
          [&](ExpertsStep& s) {
            all = {{&s.x, &s.choices, &s.norm.weight, &s.shares, &s.residual}, {&s.out}};
            for (ExpertsStep::Part& part : s.parts) all.inputs.insert(all.inputs.end(), {&part.weights, &part.bias});
          },
          [&](RouteStep& s) { all = {{&s.logits, &s.scales}, {&s.choices, &s.shares}}; },
          [&](DeltaNetStep& s) {
            all = {{&s.x, &s.decay, &s.beta, &s.gate, &s.taps, &s.rates, &s.decay_bias, &s.norm.weight, &s.history,
                    &s.state, &s.positions, &s.sequences, &s.slots},
                   {&s.out}};
          },
          [&](AttentionStep& s) {
            all = {{&s.q, &s.k, &s.v, &s.keys, &s.values, &s.positions, &s.sequences, &s.page_table, &s.horizons,
                    &s.mask, &s.sinks, &s.q_norm.weight, &s.k_norm.weight, &s.v_norm.weight, &s.rope_table},
                   {&s.out}};
          },
          [&](BlockScoresStep& s) { all = {{&s.q, &s.keys, &s.positions, &s.sequences, &s.page_table}, {&s.out}}; },
          [&](SampleStep& s) { all = {{&s.logits, &s.options, &s.adjustments}, {&s.out}}; },
          [&](CollectiveStep& s) { all = {{&s.in}, {&s.out}}; },
          [&](auto& op_step) {
            for (Operand& input : op_step.inputs) all.inputs.push_back(&input);
            all.outputs = {&op_step.out};
          },
      },
      step);
  const auto absent = [](const Operand* operand) { return !*operand; };
  std::erase_if(all.inputs, absent);
  std::erase_if(all.outputs, absent);
  return all;
}

StepOperands<const Operand> operands(const Step& step) {
  const StepOperands<Operand> all = operands(const_cast<Step&>(step));
  return {{all.inputs.begin(), all.inputs.end()}, {all.outputs.begin(), all.outputs.end()}};
}

std::vector<std::shared_ptr<Variable>> variables(const Schedule& schedule) {
  std::vector<std::shared_ptr<Variable>> found;
  std::unordered_set<const Variable*> seen;
  for (const Step& step : schedule.steps) {
    for (const Operand* input : operands(step).inputs) {
      if (input->variable && seen.insert(input->variable.get()).second) found.push_back(input->variable);
    }
  }
  return found;
}

}  // namespace skerry
