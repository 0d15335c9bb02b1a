// Looks up the codes of a band whose form has a grid.
#if defined(SKERRY_CPU_GRIDS_INL) == defined(HWY_TARGET_TOGGLE)
#ifdef SKERRY_CPU_GRIDS_INL
#undef SKERRY_CPU_GRIDS_INL
#else
#define SKERRY_CPU_GRIDS_INL
#endif

#include "backends/cpu/kernels/dot-inl.h"
#include "backends/cpu/layout.h"

HWY_BEFORE_NAMESPACE();
namespace skerry::cpu::HWY_NAMESPACE {

// The Word of a GridRun. As with Simd, its functions are plain inline and their callers HWY_FLATTEN.
struct SimdWord {
  SimdWord() : v(hn::Zero(du)) {}
  explicit SimdWord(Words vector) : v(vector) {}
  Words v;
};

inline SimdWord operator|(const SimdWord& a, const SimdWord& b) { return SimdWord(a.v | b.v); }
inline SimdWord operator^(const SimdWord& a, const SimdWord& b) { return SimdWord(a.v ^ b.v); }
inline SimdWord operator&(const SimdWord& a, uint32_t b) { return SimdWord(a.v & hn::Set(du, b)); }
inline SimdWord operator*(const SimdWord& a, uint32_t b) { return SimdWord(a.v * hn::Set(du, b)); }
inline SimdWord operator<<(const SimdWord& a, int b) { return SimdWord(hn::ShiftLeftSame(a.v, b)); }
inline SimdWord operator>>(const SimdWord& a, int b) { return SimdWord(hn::ShiftRightSame(a.v, b)); }

// One run of each row of a vector.
template <class Form>
HWY_INLINE GridRun<Form, SimdWord> read_grid_run(const uint32_t* block, int run, int half) {
  using Block = GridBlock<Form>;
  const auto word = [&](int i) SKERRY_LAMBDA { return SimdWord(hn::LoadU(du, block + i * kRows + half * kLanes)); };
  GridRun<Form, SimdWord> found{run};
  SKERRY_UNROLL for (int i = 0; i < Block::kOwnWords; ++i) found.own[i] = word(run * Block::kOwnWords + i);
  SKERRY_UNROLL for (int i = 0; i < Block::kSharedWords; ++i) found.shared[i] = word(Block::kFirstShared + i);
  if constexpr (Block::kUnitBytes > 0) {
    const auto* units = reinterpret_cast<const uint16_t*>(block + Block::kWords * kRows) + half * kLanes;
    found.stored_unit.v = hn::PromoteTo(du, hn::LoadU(hn::Rebind<uint16_t, decltype(du)>(), units));
  }
  return found;
}

#if HWY_TARGET == HWY_AVX3_DL

// A permutation looks up 64 bytes among 128, so even the largest grid takes less time than gathers do. A point's digits
// are packed into 16 bits, of which each byte has a table.
template <class Points>
class PointDigits {
 public:
  // For four points of each row, in both vectors of a band.
  HWY_INLINE PointDigits(const Words (&lows)[2], const Words (&tops)[2]) {
    SKERRY_UNROLL for (int half = 0; half < 2; ++half) {
      const Bytes first = look_up<Points::kIndexBits>(kBytes[0].data(), lows[half], tops[half]);
      const Bytes second = look_up<Points::kIndexBits>(kBytes[1].data(), lows[half], tops[half]);
      // Each half of a word takes a point.
      SKERRY_UNROLL for (int pair = 0; pair < 2; ++pair) {
        const Words places =
            hn::Iota(du, 0) * hn::Set(du, 4 * kEachByte) + hn::Set(du, 0x41014000 + pair * 2 * kEachByte);
        pairs_[half][pair] = hn::TwoTablesLookupLanes(first, second, indices(places));
      }
    }
  }

  // Four of a point's digits, in the low bits of each byte.
  HWY_INLINE Words quad(int half, int point, int quad) const {
    const hn::ScalableTag<uint64_t> du64;
    const uint64_t bits = kDigitBits * 0x03020100 + (point % 2 * 16 + quad * 8) * kEachByte;
    const auto shifts = hn::BitCast(du8, hn::Set(du64, bits | (bits + 32 * kEachByte) << 32));
    return hn::BitCast(du, hn::MultiRotateRight(hn::BitCast(du64, pairs_[half][point / 2]), shifts));
  }

 private:
  using Bytes = hn::Vec<hn::ScalableTag<uint8_t>>;
  static constexpr int kDigitBits = 16 / Points::kWeights;

  alignas(64) static constexpr auto kBytes = [] {
    std::array<std::array<uint8_t, 1 << Points::kIndexBits>, 2> bytes{};
    for (int point = 0; point < 1 << Points::kIndexBits; ++point) {
      for (int i = 0; i < Points::kWeights; ++i)
        bytes[i * kDigitBits / 8][point] |= Points::digit(point, i) << i * kDigitBits % 8;
    }
    return bytes;
  }();

  // The instruction ignores the top bit of an index, which IndicesFromVec() would not allow.
  static HWY_INLINE hn::Indices512<uint8_t> indices(Words bytes) { return {bytes.raw}; }

  template <int kBits>
  static HWY_INLINE Bytes look_up(const uint8_t* table, Words lows, Words tops) {
    if constexpr (kBits == 7) {
      return hn::TwoTablesLookupLanes(hn::Load(du8, table), hn::Load(du8, table + 64), indices(lows));
    } else {
      const auto upper = hn::TestBit(hn::BitCast(du8, kBits == 8 ? lows : tops), hn::Set(du8, 1 << (kBits - 1) % 8));
      return hn::IfThenElse(upper, look_up<kBits - 1>(table + (1 << (kBits - 1)), lows, tops),
                            look_up<kBits - 1>(table, lows, tops));
    }
  }

  Bytes pairs_[2][2];
};

#else

template <class Points>
class PointDigits {
 public:
  HWY_INLINE PointDigits(const Words (&lows)[2], const Words (&tops)[2]) {
    for_tile<4>([&](int point, int half) SKERRY_LAMBDA {
      const auto byte = [&](Words word)
                            SKERRY_LAMBDA { return hn::ShiftRightSame(word, 8 * point) & hn::Set(du, 255); };
      const Words index = byte(lows[half]) | hn::ShiftLeft<8>(byte(tops[half]));
      words_[half][point] = hn::GatherIndex(du, kGridWords<Points>.data(), hn::BitCast(di, index));
    });
  }

  HWY_INLINE Words quad(int half, int point, int quad) const {
    return hn::ShiftRightSame(words_[half][point], 4 * quad);
  }

 private:
  Words words_[2][4];
};

#endif

// Calls keep(quad, half, codes) for each quad of a run.
template <class Form, class Keep>
HWY_INLINE void look_up_run(const uint32_t* block, int run, const Keep& keep) {
  using Block = GridBlock<Form>;
  constexpr int kMarkBit = Form::kBits - 1, kPointQuads = 2 / Block::kPointWords;
  const GridRun<Form, SimdWord> runs[] = {read_grid_run<Form>(block, run, 0), read_grid_run<Form>(block, run, 1)};
  const Words marks[] = {runs[0].marks().v, runs[1].marks().v};
  SKERRY_UNROLL for (int word = 0; word < Block::kPointWords; ++word) {
    const PointDigits<typename Block::Points> digits({runs[0].own[word].v, runs[1].own[word].v},
                                                     {runs[0].top_bytes(word).v, runs[1].top_bytes(word).v});
    for_tile<4 * kPointQuads>([&](int i, int half) SKERRY_LAMBDA {
      const int eight = i / kPointQuads, second = word + i % kPointQuads, bit = 4 * second + eight;
      const Words marked = bit < kMarkBit ? hn::ShiftLeftSame(marks[half], kMarkBit - bit)
                                          : hn::ShiftRightSame(marks[half], bit - kMarkBit);
      const Words codes =
          hn::BitwiseIfThenElse(hn::Set(du, kEachByte << kMarkBit), marked, digits.quad(half, eight, i % kPointQuads));
      keep(2 * eight + second, half, codes & hn::Set(du, (kEachByte << Form::kBits) - kEachByte));
    });
  }
}

}  // namespace skerry::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
