// Evaluates map and index ops one element at a time.
#pragma once

#include <cmath>
#include <type_traits>
#include <utility>

#include "backends/reference/kernels.h"

namespace skerry::reference {

// An input as portable/op.h describes it.
struct Reader {
  Reader(const Operand& operand, Memory& memory)
      : start(memory.address(operand)),
        type(operand.type),
        shape(operand.shape.padded(1)),
        strides(operand.strides.padded(0)) {}

  double operator()(portable::Coord where) const {
    int64_t index = 0;
    for (int axis = 0; axis < portable::kMaxRank; ++axis) index += where.axis[axis] * strides.axis[axis];
    if (type == Type::I32) return reinterpret_cast<const int32_t*>(start)[index];
    return reinterpret_cast<const float*>(start)[index];
  }

  const std::byte* start;
  Type type;
  portable::Coord shape, strides;
};

// Calls visit(index, evaluate) for each output element of a MapStep or IndexStep. evaluate() computes it from `inputs`.
template <class PortableStep, class In, class Visit>
void for_each_element(const PortableStep& step, const std::vector<In>& inputs, const Visit& visit) {
  const auto loop = [&]<size_t... kInput>(const auto& op, std::index_sequence<kInput...>) {
    const portable::Coord size = step.out.shape.padded(1);
    portable::Coord where{};
    const auto evaluate = [&]() -> double {
      if constexpr (std::is_same_v<PortableStep, MapStep>) {
        return op(inputs[kInput](where)...);
      } else {
        return op.template at<double>(where, inputs[kInput]...);
      }
    };
    for (int64_t index = 0, count = step.out.shape.elements(); index < count; ++index) {
      visit(index, evaluate);
      for (int axis = portable::kMaxRank - 1; axis >= 0 && ++where.axis[axis] == size.axis[axis]; --axis) {
        where.axis[axis] = 0;
      }
    }
  };
  std::visit([&]<class Op>(const Op& op) { loop(op, std::make_index_sequence<Op::kInputs>()); }, step.op);
}

// The reductions of a row op.
template <class Op>
portable::Folds<double> fold_row(const Op& op, std::span<const float> row) {
  portable::Folds<double> folds{};
  for (int32_t pass = 0; pass < Op::kPasses; ++pass) {
    const bool sums = Op::fold(pass) == portable::Fold::sum;
    double total = sums ? 0 : -HUGE_VAL;
    for (const double x : row) {
      const double term = op.term(pass, x, folds, static_cast<double>(row.size()));
      total = sums ? total + term : std::fmax(total, term);
    }
    folds.of[pass] = total;
  }
  return folds;
}

}  // namespace skerry::reference
