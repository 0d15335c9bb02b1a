// Spreads for any portable op, found by nudging what it reads. So a new op needs no code here.
#include <algorithm>
#include <cmath>

#include "backends/reference/elements.h"
#include "check/bounds/error_model.h"

namespace skerry::check {
namespace {

// In spreads. A wide nudge shows an op's curvature where its slope is zero.
constexpr double kNudge = 3;

// Numbers the reads that one evaluation makes, and shifts the chosen one.
struct Nudge {
  static constexpr int kNone = -1, kAll = -2;

  int chosen = kNone;
  double direction = 1;
  int reads = 0;
  double limit = 0;  // on the chosen read's effect
};

struct NudgedReader {
  double operator()(portable::Coord where) const {
    const double value = values(where);
    if (values.type == Type::I32) return value;
    const int read = nudge->reads++;
    if (nudge->chosen != read && nudge->chosen != Nudge::kAll) return value;
    const double inherited = exact ? 0 : spreads(where), own = kF32Spread * std::abs(value);
    // An op that magnifies an exact input, as the cosine of a large angle does, must still get it right.
    nudge->limit = inherited == 0 ? own : HUGE_VAL;
    return value + nudge->direction * kNudge * (inherited + (nudge->chosen == read ? own : 0));
  }

  reference::Reader values, spreads;
  bool exact;
  portable::Coord shape;
  Nudge* nudge;
};

template <class PortableStep>
void follow_elements(const PortableStep& step, Tracked memory) {
  Nudge nudge;
  std::vector<NudgedReader> inputs;
  inputs.reserve(step.inputs.size());
  for (const Operand& in : step.inputs) {
    inputs.push_back({{in, memory.values}, {in, memory.spreads}, in.variable != nullptr, in.shape.padded(1), &nudge});
  }
  float* out = memory.spreads.at(step.out);
  reference::for_each_element(step, inputs, [&](int64_t index, const auto& evaluate) {
    const auto with = [&](int chosen, double direction) {
      nudge = {chosen, direction};
      return evaluate();
    };
    const double value = with(Nudge::kNone, 0);
    double variance = square(kF32Spread * value);
    const int reads = nudge.reads;
    for (int read = 0; read < reads; ++read) {
      const double change = std::max(std::abs(with(read, 1) - value), std::abs(with(read, -1) - value));
      variance += square(std::min(change / kNudge, nudge.limit));
    }
    // What the inputs' errors do together, which is all there is to a product of two values near zero.
    if (reads > 1) variance += square(((with(Nudge::kAll, 1) + with(Nudge::kAll, -1)) / 2 - value) / kNudge);
    out[index] = std::sqrt(variance);
  });
}

template <class Op>
void follow_row(const Op& op, const RowStep& step, Tracked memory, int64_t start) {
  const std::span<const float> row(memory.values.at(step.x) + start, step.x.shape[-1]);
  const auto count = static_cast<double>(row.size());
  const portable::Folds<double> folds = reference::fold_row(op, row);
  const auto nudged = [&](size_t i) { return row[i] + double{memory.spread(step.x, start + i)}; };

  std::vector<portable::Folds<double>> nudged_folds(Op::kPasses, folds);
  for (int32_t pass = 0; pass < Op::kPasses; ++pass) {
    double variance = 0, magnitude = 0;
    for (size_t i = 0; i < row.size(); ++i) {
      const double term = op.term(pass, double{row[i]}, folds, count);
      variance += square(op.term(pass, nudged(i), folds, count) - term);
      magnitude += std::abs(term);
    }
    nudged_folds[pass].of[pass] += std::sqrt(variance) + sum_spread(std::ssize(row)) * magnitude;
  }

  float* out = memory.spreads.at(step.out) + start;
  for (size_t i = 0; i < row.size(); ++i) {
    const double x = row[i], value = op.finish(x, folds, count);
    double variance = square(kF32Spread * value) + square(op.finish(nudged(i), folds, count) - value);
    for (const auto& other : nudged_folds) variance += square(op.finish(x, other, count) - value);
    out[i] = std::sqrt(variance);
  }
}

}  // namespace

void follow_map(const MapStep& step, Tracked memory) { follow_elements(step, memory); }

void follow_index(const IndexStep& step, Tracked memory) { follow_elements(step, memory); }

void follow_rows(const RowStep& step, Tracked memory) {
  for (int64_t start = 0; start < step.x.shape.elements(); start += step.x.shape[-1]) {
    std::visit([&](const auto& op) { follow_row(op, step, memory, start); }, step.op);
  }
}

}  // namespace skerry::check
