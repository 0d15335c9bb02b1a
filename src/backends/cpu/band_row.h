// Reads one row of a band of layout.h back. GPUs compile it too, to take matrices that the CPU has packed.
#pragma once

#include "backends/cpu/layout.h"

namespace skerry::cpu {

// One row's share of a block of a quantised form.
template <class Form>
class BandRow {
 public:
  using Packed = PackedBlock<Form>;
  using Header = typename Form::Header;

  // `column` is any of the block's.
  SKERRY_FN BandRow(const std::byte* band, int band_rows, int row, int64_t column) : stride_(band_rows) {
    const std::byte* block = band + packed_row_bytes<Form>(column) * band_rows;
    words_ = reinterpret_cast<const uint32_t*>(block) + row;
    units_ = reinterpret_cast<const typename Packed::UnitBits*>(block + 4 * Packed::kWords * band_rows) + row;
  }

  // Weight i of one of the block's runs.
  SKERRY_FN int code(int run, int i) const {
    if constexpr (std::is_same_v<Form, Ternary>) {
      const auto at = portable::TQ1_0::place(run * kRun + i);
      return portable::TQ1_0::digit_of(words_[at.byte / 4 * stride_] >> at.byte % 4 * 8 & 255, at.digit);
    } else {
      return read<typename Packed::Codes>(words_ + Packed::first_code_word(run) * stride_, i);
    }
  }

  SKERRY_FN Header header() const {
    Header header{};
    for (int i = 0; i < Packed::kUnits; ++i) header.units[i] = units_[i * stride_];
    if constexpr (Packed::kFieldBits > 0) {
      for (int group = 0; group < Packed::kGroups; ++group) {
        const int min = Form::kHasMin ? read<typename Packed::Fields>(words_, Packed::kGroups + group) : 0;
        put_fields(header, group, read<typename Packed::Fields>(words_, group), min);
      }
    }
    return header;
  }

 private:
  template <class Planes>
  SKERRY_FN int read(const uint32_t* words, int i) const {
    uint32_t quad = 0;
    for (int width = 8; width > 0; width /= 2) {
      const auto place = Planes::place(width, i / 4);
      if (Planes::has(width)) quad |= words[place.word * stride_] >> place.shift << place.low & place.mask;
    }
    return quad >> (i % 4 * 8) & 255;
  }

  // The reverse of Header::scales(), for fields that count from the lowest.
  static SKERRY_FN void put_fields(Header& header, int group, int scale, int min) {
    if constexpr (Packed::kFieldBits == 8) {
      header.bytes[group] = scale + Header::kLowestScale;
    } else if constexpr (Packed::kFieldBits == 4 && Form::kHasMin) {
      header.packed[group] = scale | min << 4;
    } else if constexpr (Packed::kFieldBits == 4) {
      header.nibbles[group / 2] |= scale << group % 2 * 4;
    } else if constexpr (Form::kHasMin) {
      header.packed[group % 4] |= group < 4 ? scale : scale >> 4 << 6;
      header.packed[4 + group % 4] |= group < 4 ? min : min >> 4 << 6;
      if (group >= 4) header.packed[4 + group] = (scale & 15) | (min & 15) << 4;
    } else {
      header.nibbles[group % 8] |= (scale & 15) << group / 8 * 4;
      header.top_bits[group % 4] |= scale >> 4 << group / 4 * 2;
    }
  }

  const uint32_t* words_;
  const typename Packed::UnitBits* units_;
  int stride_;
};

template <OnGrid Form>
class BandRow<Form> {
 public:
  using Block = GridBlock<Form>;

  SKERRY_FN BandRow(const std::byte* band, int band_rows, int row, int64_t column) {
    const auto* words = reinterpret_cast<const uint32_t*>(band + packed_row_bytes<Form>(column) * band_rows);
    for (int i = 0; i < Block::kWords; ++i) block.words[i] = words[i * band_rows + row];
    if (Block::kUnitBytes > 0) block.unit = reinterpret_cast<const uint16_t*>(words + Block::kWords * band_rows)[row];
  }

  Block block;
};

}  // namespace skerry::cpu
