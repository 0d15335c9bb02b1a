// Reads the layout of packed_layout.h into tensor-core fragments of f16, for every format.
#pragma once

#include "backends/cuda/kernels/runs.cuh"

namespace skerry::cuda {

// One instruction, which the compiler would otherwise split among the masks that follow it.
SKERRY_DEVICE uint32_t select_bits(uint32_t mask, uint32_t where_set, uint32_t elsewhere) {
  uint32_t bits;
  asm("lop3.b32 %0, %1, %2, %3, 0xca;" : "=r"(bits) : "r"(mask), "r"(where_set), "r"(elsewhere));
  return bits;
}

// A code, read as an f16, is that integer times 2^-24. So one mask and one multiply-add turn two codes into two
// weights. A matrix's gain keeps scale * 2^24 within f16.
template <class Form>
class QuantisedSlice {
 public:
  SKERRY_DEVICE QuantisedSlice(const unsigned char* codes, const unsigned char* headers, int slice, int lane,
                               float gain, uint32_t grid)
      : runs_(codes, headers, slice, lane, grid) {
#pragma unroll
    for (int i = 0; i < 2 * kGroups; ++i)
      affine_[i / kGroups][i % kGroups] = affine_from(runs_.scales[i / kGroups][i % kGroups], gain);
  }

  SKERRY_DEVICE uint4 fragment(int step) const {
    return {pair(0, 2 * step), pair(1, 2 * step), pair(0, 2 * step + 1), pair(1, 2 * step + 1)};
  }

 private:
  static constexpr int kBits = Runs<Form>::kBits, kGroups = Runs<Form>::kGroups;

  // A group's scale and offset.
  static SKERRY_DEVICE half2 affine_from(const portable::Scales& s, float gain) {
    if constexpr (std::is_same_v<typename Form::Header, portable::ScalesAndMins>) {
      // 1024 + scale and 16 + min / 64. The min's unit is that much larger in turn, which keeps it a normal f16.
      constexpr uint32_t kBiases = 0x4c006400;
      uint32_t units;  // saturated, as a unit may be of any size where its fields are all 0
      asm("cvt.rn.satfinite.f16x2.f32 %0, %1, %2;"
          : "=r"(units)
          : "f"(s.min_unit * (gain * -64)), "f"(s.unit * (gain * 0x1p24f)));
      const uint32_t fields = s.scale | static_cast<uint32_t>(s.min) << 16;
      return __hmul2(__hsub2(as_half2(fields | kBiases), as_half2(kBiases)), as_half2(units));
    } else {
      const float scale = s.unit * (gain * (kIsFp4<Form> ? 0x1p15f : 0x1p24f)) * static_cast<float>(s.scale);
      float offset = Form::kZero == 0 || kIsFp4<Form> ? -0.0f : scale * (Form::kZero * -0x1p-24f);
      if constexpr (Form::kHasMin) offset -= s.min_unit * gain * static_cast<float>(s.min);
      return __floats2half2_rn(scale, offset);
    }
  }

  // `index` is known when compiling, so all but the masks, shifts and the multiply-add folds away.
  SKERRY_DEVICE uint32_t pair(int row, int index) const {
    constexpr uint32_t kBothHalves = 0x00010001, kMask = (1 << kBits) - 1;
    const int quad = quad_of(2 * index), byte = byte_of(2 * index);
    const half2 affine = affine_[row][2 * index / Form::kGroup];
    half2 scale = __low2half2(affine);
    uint32_t codes;
    if constexpr (kIsFp4<Form>) {
      const uint32_t x = runs_.words[row * kBits + index / 4];
      const uint32_t bytes = index % 4 < 2 ? x : select_bits(0x0e0e0e0e, x >> 3, x << 7);
      codes = bytes << index % 2 * 8 & 0x8e008e00;  // each level times 2^-15
    } else if (Form::Levels::kIsTable || kIsTernary<Form> || quad >= 8 / kBits * kBits) {
      const uint32_t levels = runs_.quad(row, quad), odd = __byte_perm(levels, 0, 0x4341);
      codes = byte == 0 ? odd * -256u + levels : odd;
    } else {
      // A whole code stays where it is in its byte, and the scale shrinks to match.
      const int at = Unit<Form>::quad_bit(quad, 0), raised = at % 32;
      codes = runs_.words[row * kBits + at / 32] >> 8 * byte & (kMask << raised) * kBothHalves;
      if (raised != 0) scale = __hmul2(scale, as_half2(((15 - raised) << 10) * kBothHalves));
    }
    return as_bits(__hfma2(as_half2(codes), scale, __high2half2(affine)));
  }

  Runs<Form> runs_;
  half2 affine_[2][kGroups];
};

template <class Form>
class FloatSlice {
 public:
  SKERRY_DEVICE FloatSlice(const unsigned char* values, const unsigned char*, int, int lane, float gain, uint32_t)
      : vectors_(reinterpret_cast<const uint4*>(values) + lane), gain_(gain) {}

  SKERRY_DEVICE uint4 fragment(int step) const {
    if constexpr (std::is_same_v<Form, portable::F16>) {
      return vectors_[step * kWarpSize];
    } else {
      constexpr int kVectors = sizeof(typename Form::Block) / 2;
      uint4 vectors[kVectors];
#pragma unroll
      for (int i = 0; i < kVectors; ++i) vectors[i] = vectors_[(step * kVectors + i) * kWarpSize];
      typename Form::Block values[8];
      memcpy(values, vectors, sizeof values);
      const auto pair = [&](int i) {
        return pack_halves(Form::value(values[2 * i]) * gain_, Form::value(values[2 * i + 1]) * gain_);
      };
      return {pair(0), pair(1), pair(2), pair(3)};
    }
  }

 private:
  const uint4* vectors_;
  float gain_;
};

// A lane's part of one slice in shared memory. fragment(step) gives the A operand, times the gain. `grid` is
// where in shared memory the form's grid is, if it has one.
template <class Form>
using Slice = std::conditional_t<Form::kQuantised, QuantisedSlice<Form>, FloatSlice<Form>>;

}  // namespace skerry::cuda
