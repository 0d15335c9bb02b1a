// What the CPU and CUDA keep of a grid format's block: just the file's bits, sorted into words that a kernel can take
// apart for 32 weights at once.
//
// Such a run has words of its own: its points' low bytes, and then any signs. Byte e of a word belongs to the run's
// eight e, and where points are four weights, the second word has the eights' second points. The rest lies in words
// that the block's eight runs share.
#pragma once

#include <algorithm>
#include <array>

#include "graph/type.h"

namespace skerry {

// Eight weights' codes make a word of nibbles, whose low nibbles are the first four weights, and its high ones the
// rest.
constexpr int nibble_of(int weight) { return weight % 4 * 2 + weight / 4 % 2; }

constexpr uint32_t kEachByte = 0x01010101, kEachNibble = 0x11111111;

// A grid's points as such words.
template <class Points>
inline constexpr auto kGridWords = [] {
  std::array<uint32_t, 1 << Points::kIndexBits> words{};
  for (int point = 0; point < std::ssize(words); ++point) {
    for (int i = 0; i < Points::kWeights; ++i) words[point] |= Points::digit(point, i) << 4 * nibble_of(i);
  }
  return words;
}();

template <class Form>
struct GridBlock {
  using Points = typename Form::Grid::Points;
  using Marks = portable::Marks;
  static constexpr Marks kMarks = Form::Grid::kMarks;
  static constexpr bool kEven = kMarks == Marks::even_signs, kSigned = kEven || kMarks == Marks::signs;
  static constexpr int kRuns = 8, kRunGroups = 32 / Form::kGroup;
  static constexpr int kPointWords = 8 / Points::kWeights, kOwnWords = kPointWords + kSigned;

  // The shared words are, in order:
  //   - for each word of points, each bit of their indices above the eighth, at bit `run` of the point's byte.
  //   - for each of a run's groups, its scale, at nibble `run`. With even signs the first takes the eighth signs'
  //   place.
  //     With shifts a scale has three bits, and the fourth is the group's shift, or else a bit of the unit.
  //   - any shifts of single points, at nibble `run`.
  static constexpr int kTopBits = Points::kIndexBits - 8, kFirstScales = kPointWords * kTopBits;
  static constexpr int kShifts = kFirstScales + kRunGroups - kEven;
  static constexpr bool kHasShifts = kMarks == Marks::shift_by_point;
  static constexpr int kSharedWords = kShifts + kHasShifts, kFirstShared = kRuns * kOwnWords;
  static constexpr int kWords = kFirstShared + kSharedWords, kUnitBytes = kHasShifts ? 0 : 2;
  static constexpr int kBytes = 4 * kWords + kUnitBytes;

  uint32_t words[kWords] = {};
  uint16_t unit = 0;

  template <class Format>
  static SKERRY_FN GridBlock of(const typename Format::Block& block) {
    static_assert(sizeof block == kBytes);
    const typename Form::Header header = Format::header(block);
    GridBlock kept{.unit = header.units[0]};
    uint32_t* shared = kept.words + kFirstShared;
    SKERRY_UNROLLED for (int run = 0; run < kRuns; ++run) {
      uint32_t* own = kept.words + run * kOwnWords;
      for (int word = 0; word < kPointWords; ++word) {
        uint32_t tops = 0;
        for (int eight = 0; eight < 4; ++eight) {
          const uint32_t point = Format::point(block, (4 * run + eight) * kPointWords + word);
          own[word] |= (point & 255) << 8 * eight;
          tops |= point >> 8 << 8 * eight;
        }
        for (int bit = 0; bit < kTopBits; ++bit) shared[word * kTopBits + bit] |= (tops >> bit & kEachByte) << run;
      }
      uint32_t marks = 0;
      for (int eight = 0; eight < 4; ++eight) marks |= spread(Format::marks(block, 4 * run + eight)) << eight;
      if constexpr (kSigned) own[kPointWords] = marks;
      if constexpr (kHasShifts) shared[kShifts] |= (marks & 15) << 4 * run;
      for (int group = 0; group < kRunGroups; ++group) {
        uint32_t scale = portable::bit_field(header.nibbles, 4, run * kRunGroups + group);
        if constexpr (!kSigned)
          scale |= (kHasShifts ? kept.unit >> (run % 4 * 4 + run / 4 * 2 + group) : marks) % 2 * 8;
        if (kEven && group == 0) {
          own[kOwnWords - 1] = marks << 4 >> 4 | scale << 28;
        } else {
          shared[kFirstScales + group - kEven] |= scale << 4 * run;
        }
      }
    }
    return kept;
  }

 private:
  // Bit i goes to the lowest of nibble_of(i).
  static SKERRY_FN uint32_t spread(uint32_t bits) {
    constexpr uint32_t kToBytes = 0x00204081;
    return ((bits & 15) * kToBytes & kEachByte) | ((bits >> 4) * kToBytes & kEachByte) << 4;
  }
};

// One run of such a block. A Word may be a vector, with a block in each lane.
template <class Form, class Word = uint32_t>
struct GridRun {
  using Block = GridBlock<Form>;

  int run;
  Word own[Block::kOwnWords], shared[std::max(Block::kSharedWords, 1)];
  Word stored_unit;

  static SKERRY_FN GridRun of(const Block& block, int run) {
    GridRun found{.run = run, .stored_unit = block.unit};
    for (int i = 0; i < Block::kOwnWords; ++i) found.own[i] = block.words[run * Block::kOwnWords + i];
    for (int i = 0; i < Block::kSharedWords; ++i) found.shared[i] = block.words[Block::kFirstShared + i];
    return found;
  }

  // A byte for each point of own[word]: its index from the ninth bit up.
  SKERRY_FN Word top_bytes(int word) const {
    const Word* planes = shared + word * Block::kTopBits;
    Word tops = own[word] & 0;
    for (int bit = 0; bit < Block::kTopBits; ++bit) tops = tops | (planes[bit] >> run & kEachByte) << bit;
    return tops;
  }

  // Bit e of nibble_of(i) marks weight i of eight e.
  SKERRY_FN Word marks() const {
    const Word last = own[Block::kOwnWords - 1];
    if constexpr (Block::kEven) {
      Word parities = last ^ last << 16;
      parities = parities ^ parities << 8;
      return last ^ ((parities ^ parities << 4) & 0xf0000000);
    } else if constexpr (Block::kSigned) {
      return last;
    } else if constexpr (Block::kHasShifts) {
      return (shared[Block::kShifts] >> 4 * run & 15) * kEachNibble;
    } else {
      return (shared[Block::kFirstScales] >> (4 * run + 3) & 1) * ~0u;
    }
  }

  // The n of a group's scale, which is 2n + 1. `group` counts from the run's first.
  SKERRY_FN Word scale_field(int group) const {
    if (Block::kEven && group == 0) return own[Block::kOwnWords - 1] >> 28;
    return shared[Block::kFirstScales + group - Block::kEven] >> 4 * run & (Block::kSigned ? 15 : 7);
  }

  // In the low half.
  SKERRY_FN Word unit() const {
    if constexpr (!Block::kHasShifts) {
      return stored_unit;
    } else {
      const Word* scales = shared + Block::kFirstScales;
      const Word pairs = (scales[0] >> 3 & kEachNibble) | (scales[1] >> 2 & 2 * kEachNibble);
      return pairs | pairs >> 14;
    }
  }

  SKERRY_FN portable::Scales scales(int group) const {
    return {Form::Header::Unit::value(static_cast<uint16_t>(unit())), static_cast<int32_t>(2 * scale_field(group) + 1)};
  }

  SKERRY_FN float weight(int i) const {
    using Points = typename Block::Points;
    const int eight = i / 8, word = i % 8 / Points::kWeights;
    const int point = (own[word] >> 8 * eight & 255) | (top_bytes(word) >> 8 * eight & 255) << 8;
    const int mark = marks() >> (4 * nibble_of(i) + eight) & 1;
    return Form::weight(scales(i / Form::kGroup),
                        Points::digit(point, i % Points::kWeights) | mark << (Form::kBits - 1));
  }
};

}  // namespace skerry
