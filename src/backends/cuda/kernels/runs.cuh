// Reads a lane's two runs of a quantised slice as whole numbers and their scales.
#pragma once

#include "backends/cuda/kernels/ternary.cuh"

namespace skerry::cuda {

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

// Of group 4 * slice + t. Most published weights have this header, and taking its fields one by one costs a quarter of
// all the work on them.
SKERRY_DEVICE portable::Scales scales_of(const portable::ScalesAndMins& header, int slice, uint32_t t) {
  const uint4 words = reinterpret_cast<const uint4&>(header);
  const uint32_t bytes = permute_bytes(uint64_t{words.z} << 32 | words.y, 0x4400 + t * 0x1111);
  const uint32_t nibbles = permute_bytes(words.w, 0x4440 + t) * 0x1001;
  uint32_t fields = slice == 0 ? bytes & 0x003f003f : (bytes >> 2 & 0x00300030) | (nibbles & 0x000f000f);
  asm("" : "+r"(fields));  // or the compiler takes them one by one after all
  const float2 units = __half22float2(as_half2(words.x));
  return {units.x, static_cast<int32_t>(fields & 0xffff), units.y, static_cast<int32_t>(fields >> 16)};
}

// `grid` is where in shared memory the form's grid is, if it has one.
template <class Form>
struct Runs {
  static constexpr int kBits = Form::Levels::kIsTable ? 4 : Form::kBits, kGroups = 32 / Form::kGroup;

  uint32_t words[2 * kBits];
  TernaryQuads ternary;
  portable::Scales scales[2][kGroups];

  SKERRY_DEVICE Runs(const unsigned char* codes, const unsigned char* headers, int slice, int lane, uint32_t grid) {
    if constexpr (OnGrid<Form>) {
      GridRun<Form> runs[2];
      load_grid_runs(codes, headers, slice, lane, runs);
#pragma unroll
      for (int row = 0; row < 2; ++row) {
        look_up(runs[row], grid, words + row * kBits);
#pragma unroll
        for (int i = 0; i < kGroups; ++i) scales[row][i] = runs[row].scales(i);
      }
    } else {
      kIsTernary<Form> ? ternary.load(codes, headers, slice, lane) : load_lane_words(codes, lane, words);
#pragma unroll
      for (int row = 0; row < 2; ++row) {
        const int index = Unit<Form>::header_index(lane / 4 * 2 + row, (lane & 3) * 32);
        const auto& header = reinterpret_cast<const typename Form::Header*>(headers)[index];
#pragma unroll
        for (int i = 0; i < kGroups; ++i) {
          if constexpr (std::is_same_v<typename Form::Header, portable::ScalesAndMins>) {
            scales[row][i] = scales_of(header, slice, lane & 3);
          } else {
            const int group = (slice * 4 + (lane & 3)) * kGroups + i;
            scales[row][i] = Form::scales(header, group & (Form::kWeights / Form::kGroup - 1));
          }
        }
      }
    }
  }

  // Levels raised by Form::kZero. The arguments are known when compiling, so all but the masks and shifts folds away.
  SKERRY_DEVICE uint32_t quad(int row, int index) const {
    static_assert(kHasQuads<Form>);
    if constexpr (kIsTernary<Form>) {
      return ternary.quad(row, index);
    } else if constexpr (Form::Levels::kIsTable) {
      return four_levels(words[row * kBits + index / 2], index % 2);
    } else {
      uint32_t codes = 0;
#pragma unroll
      for (int b = 0; b < kBits; ++b) {
        const int at = Unit<Form>::quad_bit(index, b), adjacent = min(kBits - b, 8 - at % 32);
        if (b > 0 && Unit<Form>::quad_bit(index, b - 1) == at - 1) continue;
        codes |= words[row * kBits + at / 32] >> (at % 32 - b) & ((1u << adjacent) - 1 << b) * kEachByte;
      }
      return codes;
    }
  }

 private:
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
};

}  // namespace skerry::cuda
