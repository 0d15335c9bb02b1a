// What the kernels of matmuls and expert matmuls share.
#pragma once

#include "backends/metal/kernels/common.h"

namespace skerry::msl {

SKERRY_FN bool is_expert(MatmulArguments a, int choice) { return choice >= 0 && choice < a.experts; }

SKERRY_FN const device float* activations_of(MatmulArguments a, const device float* x, int item) {
  return x + long(a.x_per_item != 0 ? item : item / a.used) * a.columns;
}

// A norm's factor is the same along a row, so it is applied to the results.
SKERRY_FN float norm_factor(MatmulArguments a, float squares) {
  return a.has_norm != 0 ? rsqrt(simd_sum(squares) / float(a.columns) + a.epsilon) : 1.0f;
}

// One matrix, or the two of a gate.
struct Matrices {
  // Of `count` rows that are worked on together, from `first` on. With a gate, the later half are the second matrix's.
  // Rows past the end repeat the last.
  SKERRY_FN const device uchar* row(MatmulArguments a, int expert, int first, int i, int count) const {
    const bool is_second = a.gate != Gate::none && i >= count / 2;
    const int number = min(first + i - (is_second ? count / 2 : 0), a.rows - 1);
    return (is_second ? second_weights : weights) + (long(expert) * a.rows + number) * a.row_bytes;
  }

  // The biases, and then the gate.
  SKERRY_FN float finish(MatmulArguments a, int expert, int number, float first, float second) const {
    if (a.has_bias != 0) first += bias[long(expert) * a.rows + number];
    if (a.has_second_bias != 0) second += second_bias[long(expert) * a.rows + number];
    if (a.gate == Gate::silu) return portable::Swiglu{}(first, second);
    if (a.gate == Gate::gelu_tanh) return portable::GegluTanh{}(first, second);
    return a.gate == Gate::clamped ? a.clamped(first, second) : first;
  }

  const device uchar* weights;
  const device uchar* second_weights;
  const device float* bias;
  const device float* second_bias;
};

}  // namespace skerry::msl
