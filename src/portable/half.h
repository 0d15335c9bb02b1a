// Conversions between float and the bits of the two 16-bit types. Narrowing rounds to nearest, ties to even.
#pragma once

#include "portable/dialect.h"

#if defined(__CUDACC__)
#include <cuda_fp16.h>
#endif

namespace skerry::portable {

#if defined(__CUDACC__)
SKERRY_FN float from_f16(uint16_t bits) { return __half2float(__ushort_as_half(bits)); }
SKERRY_FN uint16_t to_f16(float value) { return __half_as_ushort(__float2half_rn(value)); }
#elif defined(__METAL_VERSION__)
SKERRY_FN float from_f16(uint16_t bits) { return float(bit_cast<half>(bits)); }
SKERRY_FN uint16_t to_f16(float value) { return bit_cast<uint16_t>(half(value)); }
#else
// The exponent is rebiased by a multiplication, since _Float16 is a slow library call on baseline x86.
SKERRY_FN float from_f16(uint16_t bits) {
  const uint32_t magnitude = uint32_t(bits & 0x7fff) << 13, sign = uint32_t(bits & 0x8000) << 16;
  const uint32_t finite = bit_cast<uint32_t>(bit_cast<float>(magnitude) * 0x1p112f);
  return bit_cast<float>(sign | (magnitude >= 0x0f800000 ? magnitude | 0x7f800000 : finite));
}

SKERRY_FN uint16_t to_f16(float value) {
  const uint32_t bits = bit_cast<uint32_t>(value), magnitude = bits & 0x7fffffff, sign = bits >> 16 & 0x8000;
  // Adding 0.5 leaves a subnormal's ten bits, rounded, at the bottom of the sum.
  const uint32_t subnormal = bit_cast<uint32_t>(bit_cast<float>(magnitude) + 0.5f) - 0x3f000000;
  const uint32_t normal = (magnitude - 0x38000000 + 0xfff + (magnitude >> 13 & 1)) >> 13;
  const uint32_t beyond = magnitude > 0x7f800000 ? 0x7e00 : 0x7c00;
  return uint16_t(sign | (magnitude >= 0x47800000 ? beyond : magnitude < 0x38800000 ? subnormal : normal));
}
#endif

SKERRY_FN float from_bf16(uint16_t bits) { return bit_cast<float>(uint32_t(bits) << 16); }

SKERRY_FN uint16_t to_bf16(float value) {
  const uint32_t bits = bit_cast<uint32_t>(value);
  const bool is_nan = (bits & 0x7fffffff) > 0x7f800000;
  return uint16_t(is_nan ? bits >> 16 | 0x40 : (bits + 0x7fff + (bits >> 16 & 1)) >> 16);
}

}  // namespace skerry::portable
