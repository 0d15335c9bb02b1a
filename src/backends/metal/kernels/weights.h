// Reads weights, and cached heads, as they lie in a file.
#pragma once

#include "backends/metal/kernels/common.h"
#include "registry/formats.h"

namespace skerry::msl {

// A code as a float, and what is still to be taken from it. Leaving that to the offset saves a subtraction for each
// weight, but a signed byte needs none.
template <class Levels>
struct Level {
  SKERRY_CONST int kLeft = Levels::kBits < 8 ? Levels::kZero : 0;
  static SKERRY_FN float of(int code) { return float(code - Levels::kZero + kLeft); }
};

template <int... kLevels>
constant float kLevelTable[16] = {float(kLevels)...};

template <int kBits, int... kLevels>
struct Level<portable::Table<kBits, kLevels...>> {
  SKERRY_CONST int kLeft = 0;
  static SKERRY_FN float of(int code) { return kLevelTable<kLevels...>[code]; }
};

// Adjacent weights of one group: each is scale * level + offset.
template <int kCount>
struct Slice {
  SKERRY_FN float operator[](int i) const { return scaled ? fma(scale, levels[i], offset) : levels[i]; }

  float levels[kCount];
  float scale, offset;
  bool scaled, has_offset;  // known to the compiler
};

// Slice `number` of a row. A row of floats may end within it, and then the rest is zeros. The places within the slice
// are constants, so a format's divisions by them are done as the kernel is compiled.
template <class Format, int kCount>
SKERRY_FN Slice<kCount> read_slice(const device uchar* row, uint number, int columns) {
  using Form = typename Format::Form;
  const device typename Format::Block* blocks = reinterpret_cast<const device typename Format::Block*>(row);
  Slice<kCount> slice = {{}, 1, 0, false, false};
  if constexpr (Form::kQuantised) {
    using Levels = Level<typename Form::Levels>;
    const device typename Format::Block& block = blocks[number / (Form::kWeights / kCount)];
    const int first = int(number % (Form::kWeights / kCount) * kCount);
    const portable::Scales s = Form::scales(Format::header(block), first / Form::kGroup);
    slice.scaled = true;
    slice.has_offset = Form::kHasMin || Levels::kLeft != 0;
    slice.scale = s.unit * float(s.scale);
    if (Form::kHasMin) slice.offset = -s.min_unit * float(s.min);
    if (Levels::kLeft != 0) slice.offset -= slice.scale * float(Levels::kLeft);
    SKERRY_UNROLLED for (int i = 0; i < kCount; ++i) slice.levels[i] = Levels::of(Format::code(block, first | i));
  } else {
    blocks += number * kCount;
    const int room = columns - int(number * kCount);
    if (room >= kCount) {
      SKERRY_UNROLLED for (int i = 0; i < kCount; ++i) slice.levels[i] = Format::value(blocks[i]);
    } else {
      SKERRY_UNROLLED for (int i = 0; i < kCount; ++i) slice.levels[i] = i < room ? Format::value(blocks[i]) : 0.0f;
    }
  }
  return slice;
}

}  // namespace skerry::msl
