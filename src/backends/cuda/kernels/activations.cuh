// What both matmul kernels do to their inputs and outputs.
#pragma once

#include "backends/cuda/kernels/vectors.cuh"
#include "backends/cuda/lowering.h"

namespace skerry::cuda {

struct MatmulInput {
  const float* x;
  const float* norm_weight;  // null where there is no norm
  float epsilon;
  int32_t tokens, columns;
  bool aligned;  // rows and the weight can be read in fours

  // The norm's division commutes with the product, so it is applied to the sums.
  SKERRY_DEVICE float norm_factor(float squares) const {
    return norm_weight == nullptr ? 1.0f : rsqrtf(squares / static_cast<float>(columns) + epsilon);
  }
};

// Each row of x is a token.
inline MatmulInput matmul_input(const Operand& x, const FusedNorm& norm, const Lowering& lowering) {
  const auto columns = static_cast<int32_t>(x.shape[-1]);
  const bool aligned = columns % 4 == 0 && x.offset % 16 == 0 && norm.weight.offset % 16 == 0;
  return {lowering.address<float>(x),
          lowering.address<float>(norm.weight),
          norm.epsilon,
          static_cast<int32_t>(x.shape.elements() / columns),
          columns,
          aligned};
}

struct MatmulPart {
  PackedMatrix weights;
  const float* bias;
  float* out;
};

// A value type for ops whose result is about to be rounded to f16, with exp and division in two instructions each.
struct QuickFloat {
  float value;

  SKERRY_DEVICE explicit QuickFloat(float x) : value(x) {}
  SKERRY_DEVICE friend QuickFloat operator+(QuickFloat a, QuickFloat b) { return QuickFloat(a.value + b.value); }
  SKERRY_DEVICE friend QuickFloat operator-(QuickFloat a, QuickFloat b) { return QuickFloat(a.value - b.value); }
  SKERRY_DEVICE friend QuickFloat operator*(QuickFloat a, QuickFloat b) { return QuickFloat(a.value * b.value); }
  SKERRY_DEVICE friend QuickFloat operator/(QuickFloat a, QuickFloat b) {
    return QuickFloat(a.value * fast_reciprocal(b.value));
  }
  SKERRY_DEVICE friend bool operator<(QuickFloat a, QuickFloat b) { return a.value < b.value; }
  SKERRY_DEVICE friend bool operator>(QuickFloat a, QuickFloat b) { return a.value > b.value; }
  SKERRY_DEVICE friend bool operator!=(QuickFloat a, QuickFloat b) { return a.value != b.value; }
  SKERRY_DEVICE friend QuickFloat exp(QuickFloat x) {
    return QuickFloat(fast_exp2(x.value * static_cast<float>(M_LOG2E)));
  }
};

enum class Gate : int32_t { none, silu, gelu_tanh, clamped };

struct MatmulOutputs {
  MatmulPart parts[MatmulStep::kMaxParts];
  const float* residual;
  int32_t count;
  Gate gate;
  portable::SwigluClamped clamped;

  // Calls visitor with the gate as a function of the two products. Only experts may be clamped.
  template <bool kMayClamp, class Visitor>
  SKERRY_DEVICE void visit_gate(Visitor visitor) const {
    const auto quickly = [](auto op) {
      return [op](float a, float b) { return op(QuickFloat(a), QuickFloat(b)).value; };
    };
    if (kMayClamp && gate == Gate::clamped) return visitor(quickly(clamped));
    gate == Gate::silu ? visitor(quickly(portable::Swiglu{})) : visitor(quickly(portable::GegluTanh{}));
  }

  void set_gate(const std::optional<MapOp>& op) {
    if (!op) return;
    const bool is_silu = std::holds_alternative<portable::Silu>(*op) || std::holds_alternative<portable::Swiglu>(*op);
    gate = is_silu ? Gate::silu : Gate::gelu_tanh;
    if (const auto* limits = std::get_if<portable::SwigluClamped>(&*op)) gate = Gate::clamped, clamped = *limits;
  }
};

inline MatmulOutputs matmul_outputs(const MatmulStep& step, const Lowering& lowering) {
  MatmulOutputs outputs{.residual = lowering.address<float>(step.residual)};
  for (const MatmulStep::Part& part : step.parts) {
    outputs.parts[outputs.count++] = {lowering.matrix(part.weights), lowering.address<float>(part.bias),
                                      lowering.address<float>(part.out)};
  }
  outputs.set_gate(step.gate);
  return outputs;
}

// With the first expert's matrices and biases, which the others follow.
inline MatmulOutputs matmul_outputs(const ExpertsStep& step, const Lowering& lowering) {
  MatmulOutputs outputs{.residual = lowering.address<float>(step.residual)};
  for (const ExpertsStep::Part& part : step.parts) {
    outputs.parts[outputs.count++] = {lowering.matrix(part.weights), lowering.address<float>(part.bias),
                                      lowering.address<float>(step.out)};
  }
  outputs.set_gate(step.gate);
  return outputs;
}

// Activations reach the tensor cores as f16, times a power of two that brings their largest just under 2^14.
struct HalfRange {
  float up, down;

  SKERRY_DEVICE explicit HalfRange(float largest) {
    const int exponent = max(__float_as_int(largest) >> 23, 16);
    up = __int_as_float((267 - exponent) << 23);
    down = __int_as_float((exponent - 13) << 23);
  }

  SKERRY_DEVICE uint4 pack(float4 a, float4 b) const {
    const auto pair = [&](float low, float high) { return pack_halves(low * up, high * up); };
    return {pair(a.x, a.y), pair(a.z, a.w), pair(b.x, b.y), pair(b.z, b.w)};
  }
};

}  // namespace skerry::cuda
