#include "backends/cpu/packing.h"

#include <hwy/highway.h>

#include <algorithm>
#include <cstring>

#include "backends/cpu/band_row.h"
#include "backends/cpu/eight_codes.h"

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
    static_assert(kWords <= 2 || kWords % 4 == 0);
    const hn::Full128<uint32_t> d;
    const hn::Repartition<uint8_t, decltype(d)> bytes;
    for (int word = 0; word < kWords; word += 4) {
      auto packed = hn::Zero(d);
#pragma GCC unroll 8
      for (int quad = word; quad < Planes::kQuads; quad += std::max(kWords, 4)) {
        const auto place = Planes::place(kWidth, quad);
        const auto bits = hn::BitCast(d, hn::LoadU(bytes, values + 4 * quad)) & hn::Set(d, place.mask);
        packed = packed | hn::ShiftLeftSame(hn::ShiftRightSame(bits, place.low), place.shift);
      }
      // A plane of fewer words than a vector is folded in half until it fits.
      if constexpr (kWords <= 2)
        packed = packed | hn::ShiftLeft<2 / kWords * kWidth>(hn::ShiftRightLanes<2>(d, packed));
      if constexpr (kWords == 1) packed = packed | hn::ShiftLeft<kWidth>(hn::ShiftRightLanes<1>(d, packed));
      const hn::CappedTag<uint32_t, std::min(kWords, 4)> plane;
      hn::StoreU(hn::ResizeBitCast(plane, packed), plane, words + Planes::first_word(kWidth) + word);
    }
  }
  if constexpr (kWidth > 1) pack_planes<Planes, kWidth / 2>(values, words);
}

template <class Format>
HWY_INLINE void read_codes(const typename Format::Block& block, uint8_t* HWY_RESTRICT codes) {
  if constexpr (requires { eight_codes(block, 0); }) {
#pragma GCC unroll 32
    for (int i = 0; i < Format::Form::kWeights / 8; ++i) {
      const uint64_t eight = eight_codes(block, i);
      std::memcpy(codes + 8 * i, &eight, sizeof eight);
    }
  } else {
    // Unrolled, code() is the same few operations on neighbouring bytes, which the compiler turns into vectors. The
    // empty statement stops it from sharing single bytes between those vectors.
#pragma GCC unroll 16
    for (int first = 0; first < Format::Form::kWeights; first += 16) {
#pragma GCC unroll 16
      for (int i = 0; i < 16; ++i) codes[first + i] = Format::code(block, first + i);
      asm volatile("" : : "r"(codes), "r"(&block) : "memory");
    }
  }
}

template <class Format, class Form = typename Format::Form, class Packed = PackedBlock<Form>>
HWY_INLINE void read_header(const typename Format::Block& block, uint8_t* HWY_RESTRICT fields,
                            typename Packed::UnitBits* HWY_RESTRICT units, int stride) {
  using Header = typename Form::Header;
  const Header header = Format::header(block);
  for (int i = 0; i < Packed::kUnits; ++i) units[i * stride] = header.units[i];
  if constexpr (Packed::kFieldBits > 0) {
#pragma GCC unroll 16
    for (int group = 0; group < Packed::kGroups; ++group) {
      const portable::Scales scales = Form::scales(header, group);
      fields[group] = (scales.scale - Header::kLowestScale) / Header::kScaleStep;
      if constexpr (Form::kHasMin) fields[Packed::kGroups + group] = scales.min;
    }
  }
}

// Stages one block of each row, and writes their units.
//
// Each loop takes all the rows before the next begins, since a load stalls on narrower stores that are still under way.
template <class Format>
HWY_INLINE void stage_blocks(const typename Format::Block* blocks, int rows, Stage<uint32_t>& stage, void* units,
                             int band_rows) {
  using Packed = PackedBlock<KeptForm<Format>>;
  if constexpr (OnGrid<typename Format::Form>) {
    for (int row = 0; row < rows; ++row) {
      const auto kept = Packed::template of<Format>(blocks[row]);
      std::ranges::copy(kept.words, stage.rows[row]);
      if constexpr (Packed::kUnitBytes > 0) static_cast<uint16_t*>(units)[row] = kept.unit;
    }
  } else if constexpr (std::is_same_v<KeptForm<Format>, Ternary>) {
    for (int row = 0; row < rows; ++row) {
      std::memcpy(stage.rows[row], blocks[row].fractions, sizeof blocks[row].fractions);
      static_cast<uint16_t*>(units)[row] = blocks[row].header.units[0];
    }
  } else {
    alignas(16) uint8_t codes[kMaxBandRows][Format::Form::kWeights],
        fields[kMaxBandRows][round_up(Packed::kFields, 16)];
    for (int row = 0; row < rows; ++row) {
      if constexpr (Packed::kFieldBits > 0) std::ranges::fill(fields[row], 0);
      read_header<Format>(blocks[row], fields[row], static_cast<typename Packed::UnitBits*>(units) + row, band_rows);
      read_codes<Format>(blocks[row], codes[row]);
    }
    for (int row = 0; row < rows; ++row) {
      pack_planes<typename Packed::Fields>(fields[row], stage.rows[row]);
      for (int run = 0; run < Packed::kRuns; ++run) {
        pack_planes<typename Packed::Codes>(codes[row] + run * kRun, stage.rows[row] + Packed::first_code_word(run));
      }
    }
  }
}

template <class Format>
void pack_quantised(const BandShape& shape, const std::byte* source, int rows, std::byte* band) {
  using Block = typename Format::Block;
  using Packed = PackedBlock<KeptForm<Format>>;
  static_assert(Packed::kWords <= Stage<uint32_t>::kColumns);
  Stage<uint32_t> stage;
  Block copies[kMaxBandRows];  // since a file need not align them
  const int64_t blocks = shape.columns / Format::Form::kWeights;
  for (int64_t b = 0; b < blocks; ++b) {
    auto* words = reinterpret_cast<uint32_t*>(band + b * Packed::kRowBytes * shape.rows);
    void* units = words + Packed::kWords * shape.rows;
    if (rows < shape.rows) std::memset(units, 0, Packed::kUnitBytes * shape.rows);
    // The next band is fetched in order, which the processor cannot guess from so many rows at once.
    const std::byte* ahead = source + (blocks + b) * rows * sizeof(Block);
    for (size_t at = 0; at < rows * sizeof(Block); at += 64) __builtin_prefetch(ahead + at, 0, 2);
    for (int row = 0; row < rows; ++row) {
      std::memcpy(&copies[row], source + (row * blocks + b) * sizeof(Block), sizeof(Block));
    }
    stage_blocks<Format>(copies, rows, stage, units, shape.rows);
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

template <OnGrid Form>
void unpack_block(const BandRow<Form>& row, float* out) {
  for (int run = 0; run < GridBlock<Form>::kRuns; ++run) {
    const auto weights = GridRun<Form>::of(row.block, run);
    for (int i = 0; i < kRun; ++i) out[run * kRun + i] = weights.weight(i);
  }
}

}  // namespace

size_t BandShape::bytes() const {
  return visit_kept_form(type, [&]<class Form>(Form) { return packed_row_bytes<Form>(columns) * rows; });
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
  visit_kept_form(shape.type, [&]<class Form>(Form) {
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
