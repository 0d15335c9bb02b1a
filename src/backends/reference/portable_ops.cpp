// The launchers for the three families of portable ops.
#include <algorithm>
#include <limits>
#include <utility>

#include "backends/reference/kernels.h"

namespace skerry::reference {
namespace {

using portable::Coord;

struct Reader {
  const std::byte* start;
  Type type;
  Coord shape, strides;

  double operator()(Coord where) const {
    int64_t index = 0;
    for (int axis = 0; axis < portable::kMaxRank; ++axis) index += where.axis[axis] * strides.axis[axis];
    if (type == Type::I32) return reinterpret_cast<const int32_t*>(start)[index];
    return reinterpret_cast<const float*>(start)[index];
  }
};

// Sets each output element to element(op, coordinate, readers...).
template <class PortableStep, class Element>
void fill(const PortableStep& step, Memory& memory, const Element& element) {
  std::vector<Reader> readers;
  for (const Operand& in : step.inputs) {
    readers.push_back({memory.address(in), in.type, in.shape.padded(1), in.strides.padded(0)});
  }
  const Coord size = step.out.shape.padded(1);
  float* out = memory.at(step.out);
  const auto loop = [&]<size_t... kInput>(const auto& op, std::index_sequence<kInput...>) {
    for (int64_t a = 0; a < size.axis[0]; ++a) {
      for (int64_t b = 0; b < size.axis[1]; ++b) {
        for (int64_t c = 0; c < size.axis[2]; ++c) {
          for (int64_t d = 0; d < size.axis[3]; ++d) *out++ = element(op, Coord{{a, b, c, d}}, readers[kInput]...);
        }
      }
    }
  };
  std::visit([&]<class Op>(const Op& op) { loop(op, std::make_index_sequence<Op::kInputs>()); }, step.op);
}

template <class Op>
void map_row(const Op& op, std::span<const float> row, float* out) {
  const auto count = static_cast<double>(row.size());
  portable::Folds<double> folds{};
  for (int32_t pass = 0; pass < Op::kPasses; ++pass) {
    const bool sums = Op::fold(pass) == portable::Fold::sum;
    double total = sums ? 0 : -std::numeric_limits<double>::infinity();
    for (const double x : row) {
      const double term = op.term(pass, x, folds, count);
      total = sums ? total + term : std::max(total, term);
    }
    folds.of[pass] = total;
  }
  for (const double x : row) *out++ = op.finish(x, folds, count);
}

}  // namespace

void run(const MapStep& step, Memory& memory) {
  fill(step, memory, [](const auto& op, Coord where, const auto&... in) { return op(in(where)...); });
}

void run(const IndexStep& step, Memory& memory) {
  fill(step, memory,
       [](const auto& op, Coord where, const auto&... in) { return op.template at<double>(where, in...); });
}

void run(const RowStep& step, Memory& memory) {
  const size_t width = step.x.shape[-1];
  for (int64_t row = 0; row < step.x.shape.rows(); ++row) {
    const std::span<const float> x(memory.at(step.x) + row * width, width);
    std::visit([&](const auto& op) { map_row(op, x, memory.at(step.out) + row * width); }, step.op);
  }
}

}  // namespace skerry::reference
