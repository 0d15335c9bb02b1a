// The launchers for the three families of portable ops.
#include "backends/reference/elements.h"

namespace skerry::reference {
namespace {

template <class PortableStep>
void fill(const PortableStep& step, Memory& memory) {
  std::vector<Reader> inputs;
  inputs.reserve(step.inputs.size());
  for (const Operand& input : step.inputs) inputs.emplace_back(input, memory);
  float* out = memory.at(step.out);
  for_each_element(step, inputs, [&](int64_t index, const auto& evaluate) { out[index] = evaluate(); });
}

}  // namespace

void run(const MapStep& step, Memory& memory) { fill(step, memory); }

void run(const IndexStep& step, Memory& memory) { fill(step, memory); }

void run(const RowStep& step, Memory& memory) {
  const size_t width = step.x.shape[-1];
  float* out = memory.at(step.out);
  for (int64_t row = 0; row < step.x.shape.rows(); ++row) {
    const std::span<const float> values(memory.at(step.x) + row * width, width);
    const auto map_row = [&](const auto& op) {
      const portable::Folds<double> folds = fold_row(op, values);
      for (const double x : values) *out++ = op.finish(x, folds, static_cast<double>(width));
    };
    std::visit(map_row, step.op);
  }
}

}  // namespace skerry::reference
