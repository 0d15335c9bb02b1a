// The generic launchers.
#include <cmath>
#include <numeric>

#include "backends/reference/elements.h"
#include "graph/scalar_type.h"

namespace skerry::reference {
namespace {

template <class AnyStep>
void compute(const AnyStep& step, Memory& memory) {
  float* out = memory.at(step.out);
  evaluate<double>(step, inputs_of<double>(step, memory), [&](int64_t index, double value) { out[index] = value; });
}

}  // namespace

double map_element(const MapOp& op, const double* arguments) {
  return visit_op(
      op, [&]<size_t... kInput>(const auto& one, std::index_sequence<kInput...>) { return one(arguments[kInput]...); });
}

void move_elements(const MoveStep& step, std::span<const portable::Source> in, bool writes_fill, uint32_t* out) {
  visit_op(step.op, [&]<size_t... kInput>(const auto& op, std::index_sequence<kInput...>) {
    for_each_element(step.out.shape, [&](int64_t index, portable::Coord where) {
      const portable::Run run = op.from(where, in[kInput]...);
      const uint32_t fill = writes_fill ? portable::fill_bits(run, step.out.type == Type::I32) : 0;
      out[index] = run.first != nullptr ? *run.first : fill;
    });
  });
}

void run(const MapStep& step, Memory& memory) {
  const auto inputs = inputs_of<double>(step, memory);
  float* out = memory.at(step.out);
  for_each_element(step.out.shape, [&](int64_t index, portable::Coord where) {
    double arguments[portable::kMaxInputs];
    for (size_t i = 0; i < inputs.size(); ++i) arguments[i] = inputs[i](where);
    out[index] = map_element(step.op, arguments);
  });
}

void run(const MoveStep& step, Memory& memory) {
  move_elements(step, inputs_of<float>(step, memory), true, memory.at<uint32_t>(step.out));
}

void run(const IndexStep& step, Memory& memory) { compute(step, memory); }
void run(const RowStep& step, Memory& memory) { compute(step, memory); }
void run(const ScanStep& step, Memory& memory) { compute(step, memory); }
void run(const CumsumStep& step, Memory& memory) { compute(step, memory); }
void run(const ProductStep& step, Memory& memory) { compute(step, memory); }

void run(const CastStep& step, Memory& memory) {
  const portable::Source x = inputs_of<float>(step, memory)[0];
  visit_scalars(step.inputs[0].type, step.out.type, [&]<class From, class To>(From, To) {
    auto* out = memory.at<typename To::Bits>(step.out);
    for_each_element(step.out.shape, [&](int64_t index, portable::Coord where) {
      out[index] = portable::Conversion<From, To>::apply(*x.address<typename From::Bits>(where));
    });
  });
}

// It compares values, where devices compare portable::sort_key.
void run(const SortStep& step, Memory& memory) {
  const Operand& x = step.inputs[0];
  const int64_t width = x.shape[-1], count = step.out.shape[-1];
  std::vector<double> values(width);
  std::vector<int32_t> order(width);
  const auto below = [&](int32_t a, int32_t b) {
    return std::isnan(values[b]) ? !std::isnan(values[a]) : values[a] < values[b];
  };
  for (int64_t row = 0; row < x.shape.rows(); ++row) {
    if (x.type == Type::I32) {
      std::copy_n(memory.at<int32_t>(x) + row * width, width, values.begin());
    } else {
      std::copy_n(memory.at(x) + row * width, width, values.begin());
    }
    std::iota(order.begin(), order.end(), 0);
    std::ranges::stable_sort(order,
                             [&](int32_t a, int32_t b) { return step.op.descending ? below(b, a) : below(a, b); });
    std::copy_n(order.begin(), count, memory.at<int32_t>(step.out) + row * count);
  }
}

}  // namespace skerry::reference
