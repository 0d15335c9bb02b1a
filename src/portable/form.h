// A form is what a quantised format becomes on a device: small unsigned codes, and a header that scales each group of
// them. Kernels are templates over forms, so formats that have the same one share all their kernels.
//
//   weight = unit * scale * level(code) - min_unit * min
#pragma once

#include "portable/block_headers.h"

namespace skerry::portable {

// The level of a code is code - kZeroCode.
template <int32_t kCodeBits, int32_t kZeroCode>
struct Linear {
  SKERRY_CONST bool kIsTable = false;
  SKERRY_CONST int32_t kBits = kCodeBits, kRaisedBits = kCodeBits, kZero = kZeroCode;

  static SKERRY_FN int32_t raised(int32_t code) { return code; }
};

// Codes index up to 16 levels, each of which fits in kLevelBits signed bits. Kernels look up a byte for each code, the
// level raised by kZero, and go on as for a linear code of that width. A table of 8-bit levels lists eight negative
// ones and then the rest, and none is -128.
template <int32_t kLevelBits, int32_t... kLevels>
struct Table {
  SKERRY_CONST bool kIsTable = true;
  SKERRY_CONST int32_t kCount = sizeof...(kLevels), kBits = kCount > 8 ? 4 : 3;
  SKERRY_CONST int32_t kRaisedBits = kLevelBits, kZero = 1 << (kLevelBits - 1);

  static SKERRY_FN constexpr uint64_t eight_bytes(int32_t first) {
    const int32_t levels[16] = {kLevels...};
    uint64_t bytes = 0;
    for (int32_t i = 0; i < 8; ++i) bytes |= uint64_t(levels[first + i] + kZero) << 8 * i;
    return bytes;
  }
  SKERRY_CONST uint64_t kLowBytes = eight_bytes(0), kHighBytes = eight_bytes(8);

  static SKERRY_FN int32_t raised(int32_t code) {
    return int32_t((code < 8 ? +kLowBytes : +kHighBytes) >> (code & 7) * 8 & 255);
  }
};

// kBlockWeights is 32, 64 or 256, and kGroupWeights is 16 or 32. A form with a Grid (grid.h) stores no codes: kernels
// look them up.
template <int32_t kBlockWeights, int32_t kGroupWeights, class FormHeader, class FormLevels, class FormGrid = void>
struct Quantised {
  using Header = FormHeader;
  using Levels = FormLevels;
  using Grid = FormGrid;
  SKERRY_CONST bool kQuantised = true, kHasMin = Header::kHasMin;
  SKERRY_CONST int32_t kWeights = kBlockWeights, kGroup = kGroupWeights, kBits = Levels::kBits, kZero = Levels::kZero;
  SKERRY_CONST int32_t kBytes = kWeights * kBits / 8 + sizeof(Header);  // with its codes

  // No level is further from zero.
  SKERRY_CONST int32_t kReach = kZero >> (Levels::kRaisedBits - 1) ? kZero : (1 << Levels::kRaisedBits) - 1 - kZero;

  static SKERRY_FN Scales scales(const SKERRY_OWN Header& header, int32_t group) {
    return Header::scales(&header, group);
  }
#if defined(__METAL_VERSION__)
  static SKERRY_FN Scales scales(const SKERRY_MEMORY Header& header, int32_t group) {
    return Header::scales(&header, group);
  }
#endif

  static SKERRY_FN float weight(Scales s, int32_t code) {
    const float scaled = s.unit * float(s.scale) * float(Levels::raised(code) - kZero);
    return kHasMin ? scaled - s.min_unit * float(s.min) : scaled;
  }
};

}  // namespace skerry::portable
