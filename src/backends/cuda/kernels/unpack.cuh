// Reads the layout of packed_layout.h into tensor-core fragments, for every format.
#pragma once

#include <type_traits>

#include "backends/cuda/kernels/ptx.cuh"
#include "backends/cuda/packed_layout.h"

namespace skerry::cuda {

template <class Format, class Visitor>
SKERRY_DEVICE void visit_own_form(Visitor& visitor) {
  if constexpr (kernel_type_of<typename Format::Form>() == Type{Format::kId}) {
    visitor(typename Format::Form{});
  } else {
    __builtin_unreachable();
  }
}

// Calls the visitor with the form of a PackedMatrix's type.
template <class Visitor>
SKERRY_DEVICE void visit_format_on_device(Type type, Visitor visitor) {
  switch (type) {
#define SKERRY_ENTRY(Format) \
  case Type::Format:         \
    return visit_own_form<portable::Format>(visitor);
    SKERRY_FORMATS(SKERRY_ENTRY)
#undef SKERRY_ENTRY
    default:
      __builtin_unreachable();
  }
}

// Its levels are twice an E2M1, whose bits need only be put in place in an f16.
template <class Form>
constexpr bool kIsFp4 = std::is_same_v<typename Form::Levels, portable::Fp4Levels>;

// Where things lie in a unit. A lane has a run of 32 weights in each of its two rows, which makes 16 pairs a row.
// Quantised, a row is kBits words. Floats lie in fragment order.
template <class Form>
struct Unit {
  static constexpr int kSlices = geometry_of<Form>().slices, kWords = geometry_of<Form>().lane_words;
  static constexpr int kColumns = geometry_of<Form>().unit_columns(), kBytes = geometry_of<Form>().unit_bytes();
  static constexpr int kSliceBytes = geometry_of<Form>().slice_bytes();
  static constexpr int kHeaderBytes = geometry_of<Form>().header_bytes;
  static constexpr int kSliceSteps = geometry_of<Form>().slice_columns / 16;

  static SKERRY_DEVICE int slice_offset(int slice) { return slice * (kSliceBytes + kHeaderBytes); }

  // In a slice: vectors of four words for each lane, and then any two that are left.
  static SKERRY_DEVICE int word_offset(int lane, int word) {
    return word / 4 * 16 * kWarpSize + lane * (word / 4 < kWords / 4 ? 16 : 8) + word % 4 * 4;
  }

  // Among the unit's headers. `column` counts from the start of the unit.
  static SKERRY_DEVICE int header_index(int row, int column) {
    constexpr int kBlocks = kColumns / Form::kWeights;
    return (row % 2 * 8 + row / 2) * kBlocks + (kBlocks > 1 ? column / Form::kWeights : 0);
  }

  // Where bit b of code i lies among a row's words. Their low halves are a bit stream of the pairs' first codes, and
  // their high halves of the second ones.
  //
  // But a table's codes have a nibble each, as a byte permutation takes them, with a pair two nibbles apart. So do
  // those that are looked up in a grid. And of FP4's four pairs in a word, two lie as in the top byte of an f16, and
  // the others in the gaps.
  static SKERRY_DEVICE int code_bit(int i, int b) {
    if constexpr (kIsFp4<Form>) {
      const int byte = i / 8 * 4 + i % 2 * 2 + 1 - i / 2 % 2;
      return 8 * byte + (i % 8 < 4 ? (b < 3 ? 1 + b : 7) : (b < 3 ? 4 + b : 0));
    } else if constexpr (OnGrid<Form>) {
      return i / 8 * 32 + 4 * nibble_of(i) + b;
    } else if constexpr (Form::Levels::kIsTable) {
      static_assert(Form::kBits == 4);
      return 4 * (i / 4 * 4 + i % 2 * 2 + i / 2 % 2) + b;
    }
    const int in_stream = i / 2 * Form::kBits + b;
    return in_stream / 16 * 32 + i % 2 * 16 + in_stream % 16;
  }

  // Among a lane's floats in a span, for weight i of its run in `row`.
  static SKERRY_DEVICE int float_index(int row, int i) { return i / 2 * 4 + row % 2 * 2 + i % 2; }
};

template <int kWords>
SKERRY_DEVICE void load_lane_words(const unsigned char* slice, int lane, uint32_t (&words)[kWords]) {
#pragma unroll
  for (int i = 0; i + 4 <= kWords; i += 4) {
    const uint4 four = reinterpret_cast<const uint4*>(slice + i * 4 * kWarpSize)[lane];
    words[i] = four.x, words[i + 1] = four.y, words[i + 2] = four.z, words[i + 3] = four.w;
  }
  if constexpr (kWords % 4 != 0) {
    const uint2 two = reinterpret_cast<const uint2*>(slice + (kWords - 2) * 4 * kWarpSize)[lane];
    words[kWords - 2] = two.x, words[kWords - 1] = two.y;
  }
}

// Run 4 * slice + t of rows 2g and 2g + 1.
template <class Form>
SKERRY_DEVICE void load_grid_runs(const unsigned char* codes, const unsigned char* headers, int slice, int lane,
                                  GridRun<Form> (&runs)[2]) {
  using Block = GridBlock<Form>;
  uint32_t own[2 * Block::kOwnWords];
  load_lane_words(codes, lane, own);
  runs[0].run = runs[1].run = slice * 4 + (lane & 3);
#pragma unroll
  for (int i = 0; i < Block::kOwnWords; ++i) runs[0].own[i] = own[i], runs[1].own[i] = own[Block::kOwnWords + i];
#pragma unroll
  for (int i = 0; i < Block::kSharedWords; ++i) {
    const uint2 both = reinterpret_cast<const uint2*>(headers + 4 * kTileRows * i)[lane / 4];
    runs[0].shared[i] = both.x, runs[1].shared[i] = both.y;
  }
  if constexpr (Block::kUnitBytes > 0) {
    const uint32_t both = reinterpret_cast<const uint32_t*>(headers + 4 * kTileRows * Block::kSharedWords)[lane / 4];
    runs[0].stored_unit = both, runs[1].stored_unit = both >> 16;
  }
}

// The codes of each of a run's eights. `grid` is an address in shared memory, to which a dot product adds an index.
template <class Form>
SKERRY_DEVICE void look_up(const GridRun<Form>& run, uint32_t grid, uint32_t* codes) {
  using Block = GridBlock<Form>;
  constexpr int kMarkBit = Form::kBits - 1;
  const uint32_t marks = run.marks();
#pragma unroll
  for (int eight = 0; eight < 4; ++eight) {
    uint32_t digits = 0;
#pragma unroll
    for (int word = 0; word < Block::kPointWords; ++word) {
      uint32_t address = __dp4a(run.own[word], 4u << 8 * eight, grid);
      if constexpr (Block::kTopBits > 0)
        address = (eight < 2 ? __dp2a_lo(1024u << eight % 2 * 16, run.top_bytes(word), address)
                             : __dp2a_hi(1024u << eight % 2 * 16, run.top_bytes(word), address));
      digits += *static_cast<const uint32_t*>(__cvta_shared_to_generic(address)) << 4 * word;
    }
    const uint32_t marked = eight < kMarkBit ? marks << (kMarkBit - eight) : marks >> (eight - kMarkBit);
    codes[eight] = digits | (marked & kEachNibble << kMarkBit);
  }
}

// The scale and offset of group 4 * slice + t, both at once. Most published weights have this header, and taking its
// fields one by one costs a quarter of all the work on them.
SKERRY_DEVICE half2 affine_of(const portable::ScalesAndMins& header, int slice, uint32_t t, float gain) {
  const uint4 words = reinterpret_cast<const uint4&>(header);
  const uint32_t bytes = permute_bytes(uint64_t{words.z} << 32 | words.y, 0x4400 + t * 0x1111);
  const uint32_t nibbles = permute_bytes(words.w, 0x4440 + t) * 0x1001;
  const uint32_t fields = slice == 0 ? bytes & 0x003f003f : (bytes >> 2 & 0x00300030) | (nibbles & 0x000f000f);
  // 1024 + scale and 16 + min / 64. The min's unit is that much larger in turn, which keeps it a normal f16.
  constexpr uint32_t kBiases = 0x4c006400;
  const float2 units = __half22float2(as_half2(words.x));
  uint32_t scaled_units;  // saturated, as a unit may be of any size where its fields are all 0
  asm("cvt.rn.satfinite.f16x2.f32 %0, %1, %2;"
      : "=r"(scaled_units)
      : "f"(units.y * (gain * -64)), "f"(units.x * (gain * 0x1p24f)));
  return __hmul2(__hsub2(as_half2(fields | kBiases), as_half2(kBiases)), as_half2(scaled_units));
}

// One instruction, which the compiler would otherwise split among the masks that follow it.
SKERRY_DEVICE uint32_t select_bits(uint32_t mask, uint32_t where_set, uint32_t elsewhere) {
  uint32_t bits;
  asm("lop3.b32 %0, %1, %2, %3, 0xca;" : "=r"(bits) : "r"(mask), "r"(where_set), "r"(elsewhere));
  return bits;
}

// A code of up to 11 bits, read as an f16, is that integer times 2^-24. So one mask and one multiply-add turn two
// codes into two weights. A matrix's gain keeps scale * 2^24 within f16.
template <class Form>
class QuantisedSlice {
 public:
  SKERRY_DEVICE QuantisedSlice(const unsigned char* codes, const unsigned char* headers, int slice, int lane,
                               float gain, uint32_t grid) {
    if constexpr (OnGrid<Form>) {
      GridRun<Form> runs[2];
      load_grid_runs(codes, headers, slice, lane, runs);
#pragma unroll
      for (int row = 0; row < 2; ++row) {
        look_up(runs[row], grid, words_ + row * kBits);
#pragma unroll
        for (int i = 0; i < kGroups; ++i) affine_[row][i] = affine_from(runs[row].scales(i), gain);
      }
    } else {
      load_lane_words(codes, lane, words_);
#pragma unroll
      for (int row = 0; row < 2; ++row) {
        const int index = Unit<Form>::header_index(lane / 4 * 2 + row, (lane & 3) * 32);
        const auto& header = reinterpret_cast<const typename Form::Header*>(headers)[index];
#pragma unroll
        for (int i = 0; i < kGroups; ++i) {
          if constexpr (std::is_same_v<typename Form::Header, portable::ScalesAndMins>) {
            affine_[row][i] = affine_of(header, slice, lane & 3, gain);
          } else {
            const int group = (slice * 4 + (lane & 3)) * kGroups + i;
            affine_[row][i] = affine_from(Form::scales(header, group & (Form::kWeights / Form::kGroup - 1)), gain);
          }
        }
      }
    }
  }

  SKERRY_DEVICE uint4 fragment(int step) const {
    return {pair(0, 2 * step), pair(1, 2 * step), pair(0, 2 * step + 1), pair(1, 2 * step + 1)};
  }

 private:
  static constexpr int kBits = Form::Levels::kIsTable ? 4 : Form::kBits, kGroups = 32 / Form::kGroup;

  static SKERRY_DEVICE half2 affine_from(const portable::Scales& s, float gain) {
    const float scale = s.unit * (gain * (kIsFp4<Form> ? 0x1p15f : 0x1p24f)) * static_cast<float>(s.scale);
    float offset = Form::kZero == 0 || kIsFp4<Form> ? -0.0f : scale * (Form::kZero * -0x1p-24f);
    if constexpr (Form::kHasMin) offset -= s.min_unit * gain * static_cast<float>(s.min);
    return __floats2half2_rn(scale, offset);
  }

  // `index` is known when compiling, so all but the masks, shifts and the multiply-add folds away.
  SKERRY_DEVICE uint32_t pair(int row, int index) const {
    constexpr uint32_t kBothHalves = 0x00010001, kMask = (1 << kBits) - 1;
    const int word = row * kBits + index * kBits / 16, bit = index * kBits % 16;
    const half2 affine = affine_[row][2 * index / Form::kGroup];
    half2 scale = __low2half2(affine);
    uint32_t codes;
    if constexpr (kIsFp4<Form>) {
      const uint32_t x = words_[word];
      const uint32_t bytes = index % 4 < 2 ? x : select_bits(0x0e0e0e0e, x >> 3, x << 7);
      codes = bytes << index % 2 * 8 & 0x8e008e00;  // each level times 2^-15
    } else if constexpr (Form::Levels::kIsTable) {
      const int nibble = Unit<Form>::code_bit(2 * index, 0) / 4;
      const uint32_t levels = four_levels(words_[word], nibble / 4 % 2), odd = __byte_perm(levels, 0, 0x4341);
      codes = nibble % 2 == 0 ? odd * -256u + levels : odd;
    } else if (bit + kBits > 16) {
      const uint32_t low_mask = (1 << (16 - bit)) - 1;
      codes = (words_[word] >> bit & low_mask * kBothHalves) |
              (words_[word + 1] << (16 - bit) & (kMask ^ low_mask) * kBothHalves);
    } else {
      // Where it can, a code stays where it is in its byte, and the scale shrinks to match.
      const int raised = bit % 8 + kBits <= 11 ? bit % 8 : 0;
      codes = words_[word] >> (bit - raised) & (kMask << raised) * kBothHalves;
      if (raised != 0) scale = __hmul2(scale, as_half2(((15 - raised) << 10) * kBothHalves));
    }
    return as_bits(__hfma2(as_half2(codes), scale, __high2half2(affine)));
  }

  // The raised levels of one half of a word of codes, a byte each.
  static SKERRY_DEVICE uint32_t four_levels(uint32_t nibbles, int upper) {
    constexpr uint64_t kLow = Form::Levels::kLowBytes, kHigh = Form::Levels::kHighBytes;
    // A dot product takes the upper half on another pipe than the busy one, which a shift would use.
    const auto half_of = [&](uint32_t word) { return upper == 0 ? word : __dp2a_lo(word, 0x100u, 0u); };
    if constexpr (Form::kBits == 3) return permute_bytes(kLow, half_of(nibbles));

    // A nibble's top bit makes a permutation give the sign of its byte. So where all bytes are below 128, each half of
    // the table gives zeros for the other's codes.
    const uint32_t low = half_of(nibbles), high = half_of(nibbles ^ 8 * kEachNibble);
    constexpr uint64_t kTops = 0x8080808080808080;
    if constexpr (((kLow | kHigh) & kTops) == 0) {
      return permute_bytes(kLow, low) + permute_bytes(kHigh, high);
    } else {
      static_assert((kLow & kTops) == 0 && ((kTops - kLow) & kTops) == 0 && (kHigh & kTops) == kTops, "see Table");
      return static_cast<uint32_t>(kTops) + permute_bytes(kHigh - kTops, high) - permute_bytes(kTops - kLow, low);
    }
  }

  uint32_t words_[2 * kBits];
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
