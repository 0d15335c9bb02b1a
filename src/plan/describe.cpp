#include "plan/describe.h"

#include <fmt/format.h>

#include "plan/splits.h"

namespace skerry {
namespace {

std::string describe(const Operand& operand) {
  if (operand.variable) return operand.variable->name;
  const char* region = operand.region == Region::inputs ? "in" : operand.region == Region::outputs ? "out" : "scratch";
  return fmt::format("{}@{}{}", region, operand.offset, operand.shape);
}

}  // namespace

Footprint footprint(const Schedule& schedule) {
  Footprint bytes{.scratch = schedule.input_bytes + schedule.output_bytes + schedule.scratch_bytes};
  for (const std::shared_ptr<Variable>& variable : variables(schedule)) {
    (is_mutable(variable->use) ? bytes.caches : bytes.weights) +=
        (variable->use == Use::matmul ? resident_size : byte_size)(variable->type, variable->shape.elements());
  }
  return bytes;
}

std::string describe(const Schedule& schedule) {
  std::string text;
  for (const Step& step : schedule.steps) {
    const StepOperands<const Operand> all = operands(step);
    text += label(step) + ":";
    for (const Operand* input : all.inputs) text += " " + describe(*input);
    text += " ->";
    for (const Operand* output : all.outputs) text += " " + describe(*output);
    text += "\n";
  }
  return text;
}

std::string describe(const Split& split, size_t index, std::string_view device, const Schedule& schedule) {
  const size_t launches = schedule.steps.size();
  return fmt::format("split {} on {}: {} launch{}, {} bytes copied in", index + 1, device, launches,
                     launches == 1 ? "" : "es", split.copied_bytes());
}

}  // namespace skerry
