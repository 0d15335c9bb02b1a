#include "engine/step_cost.h"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>

#include "base/overloaded.h"

namespace skerry {
namespace {

double bytes_of(const Operand& operand) { return operand ? byte_size(operand.type, operand.shape.elements()) : 0; }

// An input that broadcasts is read once.
double distinct_bytes(const Operand& operand) {
  double bytes = sizeof(float);
  for (int axis = 0; axis < operand.shape.rank(); ++axis) bytes *= operand.strides[axis] == 0 ? 1 : operand.shape[axis];
  return bytes;
}

StepCost matmul_cost(const MatmulStep& step) {
  StepCost cost{.bytes = bytes_of(step.x) + bytes_of(step.residual)};
  int64_t rows = 0;
  for (const MatmulStep::Part& part : step.parts) {
    rows += part.weights.shape[0];
    cost.bytes += byte_size(part.weights.type, part.weights.shape.elements()) + bytes_of(part.out);
  }
  cost.shape = fmt::format("{} x [{}, {}]", format_as(step.x.shape), rows, step.x.shape[1]);
  cost.flops = 2.0 * step.x.shape.elements() * rows;
  return cost;
}

// Choices are data, so this counts the experts that evenly spread ones would reach.
StepCost experts_cost(const ExpertsStep& step) {
  const Operand& weights = step.parts[0].weights;
  const double experts = weights.shape[0], tokens = step.choices.shape[0], used = step.choices.shape[1];
  const double share_read = 1 - std::pow(1 - std::min(used / experts, 1.0), tokens);
  const int64_t parts = std::ssize(step.parts), rows = parts * weights.shape[1];
  return {
      .shape = fmt::format("{} x {} of [{}, {}, {}]", format_as(step.x.shape), used, experts, rows, weights.shape[2]),
      .bytes = share_read * parts * byte_size(weights.type, weights.shape.elements()) + bytes_of(step.x) +
               bytes_of(step.residual) + bytes_of(step.out),
      .flops = 2 * tokens * used * rows * weights.shape[2]};
}

StepCost attention_cost(const AttentionStep& step, std::span<const Stretch> batch) {
  const auto seen_from = [&](int position) {
    return step.window > 0 ? std::min(position + 1, step.window) : position + 1;
  };
  double keys = 0, scores = 0;
  for (const Stretch& stretch : batch) {
    keys += seen_from(stretch.start) + stretch.count - 1;
    for (int i = 0; i < stretch.count; ++i) scores += seen_from(stretch.start + i);
  }
  const int64_t width = step.keys.shape[1] * step.keys.shape[3];
  const double cached = keys * (byte_size(step.keys.type, width) + byte_size(step.values.type, width));
  return {.shape = format_as(step.q.shape),
          .bytes = cached + bytes_of(step.q) + bytes_of(step.k) + bytes_of(step.v) + bytes_of(step.out),
          .flops = 4 * scores * step.q.shape[1] * step.q.shape[2]};
}

StepCost block_scores_cost(const BlockScoresStep& step, std::span<const Stretch> batch) {
  double keys = 0, scores = 0;
  for (const Stretch& stretch : batch) {
    keys += static_cast<double>(stretch.start + stretch.count) / step.block;
    scores += stretch.count * (stretch.start + stretch.count / 2.0) / step.block;
  }
  return {.shape = format_as(step.out.shape),
          .bytes = keys * byte_size(step.keys.type, step.q.shape[2]) + bytes_of(step.q) + bytes_of(step.out),
          .flops = 2 * scores * step.q.shape[1] * step.q.shape[2]};
}

// Each state is read and written once. A token asks it twice and changes it once.
StepCost delta_net_cost(const DeltaNetStep& step, std::span<const Stretch> batch) {
  const double state = static_cast<double>(step.state.shape.elements()) / step.state.shape[0];
  double tokens = 0;
  for (const Stretch& stretch : batch) tokens += stretch.count;
  return {
      .shape = format_as(step.out.shape),
      .bytes = 2 * state * sizeof(float) * batch.size() + bytes_of(step.x) + bytes_of(step.gate) + bytes_of(step.out),
      .flops = 6 * state * tokens};
}

StepCost streaming_cost(const Operand& out, double input_bytes) {
  return {.shape = format_as(out.shape), .bytes = input_bytes + bytes_of(out)};
}

}  // namespace

StepCost cost_of(const Step& step, std::span<const Stretch> batch) {
  const Overloaded measure{
      [](const MatmulStep& matmul) { return matmul_cost(matmul); },
      [](const ExpertsStep& experts) { return experts_cost(experts); },
      [&](const AttentionStep& attention) { return attention_cost(attention, batch); },
      [&](const BlockScoresStep& scores) { return block_scores_cost(scores, batch); },
      [&](const DeltaNetStep& net) { return delta_net_cost(net, batch); },
      [](const SampleStep& sample) { return streaming_cost(sample.logits, 0); },
      [](const GetRowsStep& rows) {
        return streaming_cost(rows.out, byte_size(rows.table.type, rows.out.shape.elements()));
      },
      [&](const auto&) {
        const auto [inputs, outputs] = operands(step);
        double bytes = 0;
        for (const Operand* input : inputs) bytes += distinct_bytes(*input);
        return streaming_cost(*outputs[0], bytes);
      },
  };
  StepCost cost = std::visit(measure, step);
  cost.label = label(step);
  return cost;
}

}  // namespace skerry
