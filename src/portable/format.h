// A weight format is a struct in portable/formats with:
//
//   kId, Block       GGUF's type id, and a block as it lies in a file
//   Form             what the block becomes on a device: see form.h
//   header(block)    the form's header: a reference, where the block holds it as it is
//   code(block, i)   the form's code for weight i
//
// A float type is its own form, and its Block is one number that value() widens.
#pragma once

#include "portable/form.h"

namespace skerry::portable {

// Weight i of a block.
template <class Format>
SKERRY_FN float unpack(const SKERRY_MEMORY typename Format::Block& block, int32_t i) {
  using Form = typename Format::Form;
  if constexpr (Form::kQuantised) {
    return Form::weight(Form::scales(Format::header(block), i / Form::kGroup), Format::code(block, i));
  } else {
    return Format::value(block);
  }
}

// The levels that several formats share.
using Iq4Levels = Table<8, -127, -104, -83, -65, -49, -35, -22, -10, 1, 13, 25, 38, 53, 69, 89, 113>;
using Fp4Levels = Table<5, 0, 1, 2, 3, 4, 6, 8, 12, 0, -1, -2, -3, -4, -6, -8, -12>;  // twice an E2M1

// The header of Q4_1 and Q5_1, whose files add their offset.
SKERRY_FN ScaleAndMin scale_and_offset(uint16_t unit, uint16_t offset) { return {{unit, uint16_t(offset ^ 0x8000)}}; }

}  // namespace skerry::portable
