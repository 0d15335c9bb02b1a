#pragma once

#include "backends/metal/kernels/common.h"

namespace skerry::msl {

// The state of a portable scan, in a SIMD-group's registers. Lanes past its end hold zeros.
template <int kParts>
struct ScanState {
  SKERRY_FN int parts() const { return kParts; }
  SKERRY_FN float get(int part) const { return values[part]; }
  SKERRY_FN void set(int part, float value) { values[part] = holds(part) ? value : 0.0f; }
  SKERRY_FN float position(int part) const { return float(part * kLanes + lane); }
  SKERRY_FN float total(float value) const { return simd_sum(value); }
  SKERRY_FN float row(Source input, Coord where, int part) const { return read(input.address<float>(where), part); }

  SKERRY_FN bool holds(int part) const { return part * kLanes + lane < size; }
  SKERRY_FN float read(const device float* from, int part) const {
    return holds(part) ? from[part * kLanes + lane] : 0.0f;
  }

  SKERRY_FN void load(const device float* from) {
    SKERRY_UNROLLED for (int part = 0; part < kParts; ++part) values[part] = read(from, part);
  }
  SKERRY_FN void store(device float* to) const {
    SKERRY_UNROLLED for (int part = 0; part < kParts; ++part) {
      if (holds(part)) to[part * kLanes + lane] = values[part];
    }
  }

  int lane, size;
  float values[kParts];
};

}  // namespace skerry::msl
