#pragma once

#include "portable/half.h"

namespace skerry::portable {

// The types that casts convert between. Each holds its values as Bits.
struct ScalarF32 {
  using Bits = float;
  static SKERRY_FN float widen(Bits bits) { return bits; }
  static SKERRY_FN Bits narrow(float value) { return value; }
};

struct ScalarF16 {
  using Bits = uint16_t;
  static SKERRY_FN float widen(Bits bits) { return from_f16(bits); }
  static SKERRY_FN Bits narrow(float value) { return to_f16(value); }
};

struct ScalarBF16 {
  using Bits = uint16_t;
  static SKERRY_FN float widen(Bits bits) { return from_bf16(bits); }
  static SKERRY_FN Bits narrow(float value) { return to_bf16(value); }
};

// Narrowing cuts towards zero and saturates, and NaN gives 0.
struct ScalarI32 {
  using Bits = int32_t;
  static SKERRY_FN float widen(Bits bits) { return float(bits); }
  static SKERRY_FN Bits narrow(float value) {
    const bool fits = value > -0x1p31f && value < 0x1p31f;
    return fits ? Bits(value) : value > 0 ? 0x7fffffff : value < 0 ? -0x7fffffff - 1 : 0;
  }
};

// A copy within one type keeps every bit.
template <class From, class To>
struct Conversion {
  static SKERRY_FN typename To::Bits apply(typename From::Bits bits) { return To::narrow(From::widen(bits)); }
};

template <class Same>
struct Conversion<Same, Same> {
  static SKERRY_FN typename Same::Bits apply(typename Same::Bits bits) { return bits; }
};

// Sorting these in rising order sorts the values. NaN is above infinity, and the two zeros are equal.
SKERRY_FN uint32_t sort_key(uint32_t bits, bool is_integer, bool descending) {
  const uint32_t top = 0x80000000, magnitude = bits & ~top;
  const uint32_t of_float = magnitude > 0x7f800000 ? ~0u : bits >= top ? top - magnitude : top + magnitude;
  return (is_integer ? bits ^ top : of_float) ^ (descending ? ~0u : 0u);
}

}  // namespace skerry::portable
