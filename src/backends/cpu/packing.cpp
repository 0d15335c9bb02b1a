#include "backends/cpu/packing.h"

#include <hwy/highway.h>

#include <algorithm>
#include <cstring>

#include "backends/cpu/band_row.h"

HWY_BEFORE_NAMESPACE();
namespace skerry::cpu {
namespace {

namespace hn = hwy::HWY_NAMESPACE;

// Rows are staged a piece at a time, and then interleaved.
template <class T>
struct Stage {
  static constexpr int kLanes = 16 / sizeof(T), kColumns = 128;
  alignas(64) T rows[kMaxBandRows][kColumns] = {};

  // out[column][row] = rows[row][column]
  void interleave(int row_count, int columns, T* HWY_RESTRICT out) const {
    const hn::Full128<T> d;
    for (int column = 0; column < columns; column += kLanes) {
      for (int row = 0; row < row_count; row += kLanes) {
        hn::Vec<decltype(d)> v[kLanes], next[kLanes];
        for (int i = 0; i < kLanes; ++i) v[i] = hn::Load(d, &rows[row + i][column]);
        for (int round = 1; round < kLanes; round *= 2) {
          for (int i = 0; i < kLanes / 2; ++i) {
            next[2 * i] = hn::InterleaveLower(d, v[i], v[i + kLanes / 2]);
            next[2 * i + 1] = hn::InterleaveUpper(d, v[i], v[i + kLanes / 2]);
          }
          for (int i = 0; i < kLanes; ++i) v[i] = next[i];
        }
        for (int i = 0; i < kLanes; ++i) {
          if (column + i < columns) hn::StoreU(v[i], d, out + (column + i) * row_count + row);
        }
      }
    }
  }
};

// Each plane is as many equal parts of the values as fit in a byte, laid over one another.
template <class Planes, int kWidth = 8>
HWY_INLINE void pack_planes(const uint8_t* HWY_RESTRICT values, uint32_t* HWY_RESTRICT words) {
  if constexpr (Planes::has(kWidth)) {
    constexpr int kWords = Planes::words(kWidth);
    const hn::CappedTag<uint32_t, std::min(kWords, 4)> d;
    const hn::Repartition<uint8_t, decltype(d)> bytes;
    for (int word = 0; word < kWords; word += hn::MaxLanes(d)) {
      auto packed = hn::Zero(d);
#pragma GCC unroll 8
      for (int quad = word; quad < Planes::kQuads; quad += kWords) {
        const auto place = Planes::place(kWidth, quad);
        const auto bits = hn::BitCast(d, hn::LoadU(bytes, values + 4 * quad)) & hn::Set(d, place.mask);
        packed = packed | hn::ShiftLeftSame(hn::ShiftRightSame(bits, place.low), place.shift);
      }
      hn::StoreU(packed, d, words + Planes::first_word(kWidth) + word);
    }
  }
  if constexpr (kWidth > 1) pack_planes<Planes, kWidth / 2>(values, words);
}

template <class Format, class Form = typename Format::Form, class Packed = PackedBlock<Form>>
HWY_INLINE void pack_block(const typename Format::Block& block, uint32_t* HWY_RESTRICT words,
                           typename Packed::UnitBits* HWY_RESTRICT units, int stride) {
  using Header = typename Form::Header;
  const Header header = Format::header(block);
  for (int i = 0; i < Packed::kUnits; ++i) units[i * stride] = header.units[i];

  uint8_t fields[4 * Packed::Fields::kQuads] = {};
  if constexpr (Packed::kFieldBits > 0) {
#pragma GCC unroll 16
    for (int group = 0; group < Packed::kGroups; ++group) {
      const portable::Scales scales = Form::scales(header, group);
      fields[group] = (scales.scale - Header::kLowestScale) / Header::kScaleStep;
      if constexpr (Form::kHasMin) fields[Packed::kGroups + group] = scales.min;
    }
  }
  pack_planes<typename Packed::Fields>(fields, words);

  // Unrolled, code() is the same few operations on neighbouring bytes, which the compiler turns into vectors. The empty
  // statement stops it from sharing single bytes between those vectors, or with the packing below.
  alignas(16) uint8_t codes[Form::kWeights];
#pragma GCC unroll 16
  for (int first = 0; first < Form::kWeights; first += 16) {
#pragma GCC unroll 16
    for (int i = 0; i < 16; ++i) codes[first + i] = Format::code(block, first + i);
    asm volatile("" : : "r"(codes), "r"(&block) : "memory");
  }
  for (int run = 0; run < Packed::kRuns; ++run) {
    pack_planes<typename Packed::Codes>(codes + run * kRun, words + Packed::first_code_word(run));
  }
}

template <class Format>
void pack_quantised(const BandShape& shape, const std::byte* source, int rows, std::byte* band) {
  using Packed = PackedBlock<typename Format::Form>;
  static_assert(Packed::kWords <= Stage<uint32_t>::kColumns);
  Stage<uint32_t> stage;
  const int64_t blocks = shape.columns / Format::Form::kWeights;
  for (int64_t b = 0; b < blocks; ++b) {
    auto* words = reinterpret_cast<uint32_t*>(band + b * Packed::kRowBytes * shape.rows);
    auto* units = reinterpret_cast<typename Packed::UnitBits*>(words + Packed::kWords * shape.rows);
    std::fill_n(units, Packed::kUnits * shape.rows, 0);
    for (int row = 0; row < rows; ++row) {
      typename Format::Block block;  // copied, since a file need not align it
      std::memcpy(&block, source + (row * blocks + b) * sizeof block, sizeof block);
      pack_block<Format>(block, stage.rows[row], units + row, shape.rows);
    }
    stage.interleave(shape.rows, Packed::kWords, words);
  }
}

template <class T>
void pack_floats(const BandShape& shape, const std::byte* source, int rows, std::byte* band) {
  Stage<T> stage;
  for (int64_t column = 0; column < shape.columns; column += stage.kColumns) {
    const int count = std::min<int64_t>(stage.kColumns, shape.columns - column);
    for (int row = 0; row < rows; ++row) {
      std::memcpy(stage.rows[row], source + (row * shape.columns + column) * sizeof(T), count * sizeof(T));
    }
    stage.interleave(shape.rows, count, reinterpret_cast<T*>(band) + column * shape.rows);
  }
}

template <class Form>
void unpack_block(const BandRow<Form>& block, float* out) {
  const typename Form::Header header = block.header();
  for (int group = 0; group < Form::kWeights / Form::kGroup; ++group) {
    const portable::Scales scales = Form::scales(header, group);
    for (int i = group * Form::kGroup; i < (group + 1) * Form::kGroup; ++i) {
      out[i] = Form::weight(scales, block.code(i / kRun, i % kRun));
    }
  }
}

}  // namespace

size_t BandShape::bytes() const {
  return visit_form(type, [&]<class Form>(Form) { return packed_row_bytes<Form>(columns) * rows; });
}

void pack_band(const BandShape& shape, const std::byte* source, int rows, std::byte* band) {
  visit_format(shape.type, [&]<class Format>(Format) {
    if constexpr (Format::Form::kQuantised) {
      pack_quantised<Format>(shape, source, rows, band);
    } else {
      pack_floats<typename Format::Block>(shape, source, rows, band);
    }
  });
}

void unpack_row(const BandShape& shape, const std::byte* band, int row, float* out) {
  visit_form(shape.type, [&]<class Form>(Form) {
    for (int64_t column = 0; column < shape.columns; column += Form::kWeights) {
      if constexpr (Form::kQuantised) {
        unpack_block<Form>({band, shape.rows, row, column}, out + column);
      } else {
        out[column] = Form::value(reinterpret_cast<const typename Form::Block*>(band)[column * shape.rows + row]);
      }
    }
  });
}

}  // namespace skerry::cpu
HWY_AFTER_NAMESPACE();
