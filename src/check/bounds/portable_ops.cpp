// Spreads for the generic steps, found from the ops' own code. So a new op needs none here.
#include <algorithm>
#include <cmath>

#include "backends/reference/elements.h"
#include "check/bounds/uncertain.h"

namespace skerry::check {
namespace {

using portable::Coord;

// In spreads. A wide nudge shows an op's curvature where its slope is zero.
constexpr double kNudge = 3;

// Reading it gives zeros.
portable::Source no_spreads(const Operand& operand) {
  static constexpr float kZero = 0;
  return {&kZero, operand.shape.padded(1), {}};
}

// Variables and integers are exact.
portable::Source spreads_of(const Operand& operand, Tracked memory) {
  const bool exact = operand.variable || operand.type != Type::F32;
  return exact ? no_spreads(operand) : input_at(memory.spreads.address(operand), operand);
}

struct UncertainInput : portable::Source {
  Uncertain operator()(Coord where) const { return {*address<float>(where), square(spreads(where)), 0}; }

  portable::Source spreads;
};

template <class AnyStep>
std::vector<UncertainInput> uncertain_inputs(const AnyStep& step, Tracked memory) {
  std::vector<UncertainInput> inputs;
  inputs.reserve(step.inputs.size());
  for (const Operand& in : step.inputs)
    inputs.push_back({input_at(memory.values.address(in), in), spreads_of(in, memory)});
  return inputs;
}

template <class AnyStep>
void follow_arithmetic(const AnyStep& step, Tracked memory) {
  float* out = memory.spreads.at(step.out);
  reference::evaluate<Uncertain>(step, uncertain_inputs(step, memory), [&](int64_t index, Uncertain result) {
    out[index] = std::sqrt(Uncertain(result.value, result.variance, kF32Spread).variance);
  });
}

// A map may use an argument twice, so its errors are not independent. Its spread is found by nudging the arguments.
double map_spread(const MapOp& op, std::span<const Uncertain> arguments) {
  const auto nudged = [&](const auto& shift_of) {
    double shifted[portable::kMaxInputs];
    for (size_t i = 0; i < arguments.size(); ++i) shifted[i] = arguments[i].value + kNudge * shift_of(i);
    return reference::map_element(op, shifted);
  };
  const double value = nudged([](size_t) { return -0.0; });
  double variance = 0;
  const auto add = [&](double spread) { variance += std::isfinite(spread) ? square(spread) : 0; };
  add(kF32Spread * value);
  for (size_t chosen = 0; chosen < arguments.size(); ++chosen) {
    const double inherited = std::sqrt(arguments[chosen].variance),
                 own = kF32Spread * std::abs(arguments[chosen].value);
    const auto change = [&](double shift) {
      return std::abs(nudged([&](size_t i) { return i == chosen ? shift : -0.0; }) - value) / kNudge;
    };
    // An op that magnifies an exact input, as the cosine of a large angle does, must still get it right.
    add(std::min(std::max(change(inherited + own), change(-inherited - own)), inherited == 0 ? own : HUGE_VAL));
  }
  // What the inputs' errors do together, which is all there is to a product of two values near zero.
  const auto together = [&](double sign) {
    return nudged([&](size_t i) { return sign * std::sqrt(arguments[i].variance); });
  };
  if (arguments.size() > 1) add(((together(1) + together(-1)) / 2 - value) / kNudge);
  return std::sqrt(variance);
}

}  // namespace

void follow_generic(const MapStep& step, Tracked memory) {
  const std::vector<UncertainInput> inputs = uncertain_inputs(step, memory);
  std::vector<Uncertain> arguments(inputs.size());
  float* out = memory.spreads.at(step.out);
  reference::for_each_element(step.out.shape, [&](int64_t index, Coord where) {
    for (size_t i = 0; i < inputs.size(); ++i) arguments[i] = inputs[i](where);
    out[index] = map_spread(step.op, arguments);
  });
}

// Spreads move with their values, steered by the same indices.
void follow_generic(const MoveStep& step, Tracked memory) {
  if (step.out.type != Type::F32) return;
  std::vector<portable::Source> inputs = reference::inputs_of<float>(step, memory.values);
  for (size_t i = 0; i < inputs.size(); ++i) {
    if (step.inputs[i].type == Type::F32) inputs[i] = spreads_of(step.inputs[i], memory);
  }
  reference::move_elements(step, inputs, false, memory.spreads.at<uint32_t>(step.out));
}

// Casts and sorts are exact, so their cases give them exact inputs.
void follow_generic(const CastStep& step, Tracked memory) {
  if (step.out.type == Type::F32) std::fill_n(memory.spreads.at(step.out), step.out.shape.elements(), 0.0f);
}

void follow_generic(const SortStep&, Tracked) {}
void follow_generic(const IndexStep& step, Tracked memory) { follow_arithmetic(step, memory); }
void follow_generic(const RowStep& step, Tracked memory) { follow_arithmetic(step, memory); }
void follow_generic(const ScanStep& step, Tracked memory) { follow_arithmetic(step, memory); }
void follow_generic(const CumsumStep& step, Tracked memory) { follow_arithmetic(step, memory); }
void follow_generic(const ProductStep& step, Tracked memory) { follow_arithmetic(step, memory); }

}  // namespace skerry::check
