// The product of 8-bit activations and a Ternary band. See product_loops-inl.h for what a scheme is.
//
// A block has one scale, so its quads may be taken in any order. Here that is all the digits of a word, and then those
// of the next, and the activations are sorted to match.
#if defined(SKERRY_CPU_TERNARY_SCHEME_INL) == defined(HWY_TARGET_TOGGLE)
#ifdef SKERRY_CPU_TERNARY_SCHEME_INL
#undef SKERRY_CPU_TERNARY_SCHEME_INL
#else
#define SKERRY_CPU_TERNARY_SCHEME_INL
#endif

#include <cstring>

#include "backends/cpu/kernels/codes-inl.h"

HWY_BEFORE_NAMESPACE();
namespace skerry::cpu::HWY_NAMESPACE {

// One digit of each byte. Tripling a fraction of 256 leaves its first digit in the high byte, and the rest in the low.
HWY_INLINE Words ternary_digits(Words fractions, int digit) {
  const auto triple = [](auto pairs, int byte) SKERRY_LAMBDA {
    return hn::SatWidenMulPairwiseAdd(di16, hn::BitCast(du8, pairs), hn::BitCast(di8, hn::Set(di16, 3 << 8 * byte)));
  };
  Shorts even = triple(fractions, 0), odd = triple(fractions, 1);
  SKERRY_UNROLL for (int i = 0; i < digit; ++i) even = triple(even, 0), odd = triple(odd, 0);
  return hn::BitCast(du, hn::OrAnd(hn::ShiftRight<8>(even), odd, hn::Set(di16, -256)));
}

template <class Dots>
struct TernaryScheme : QuantisedChunk<Ternary, Dots> {
  using Chunk = QuantisedChunk<Ternary, Dots>;
  using Chunk::kColumns;

  // A step is two words, since some dots take quads in pairs. The last word is left over.
  static constexpr int kWordQuads = 5, kStepQuads = 2 * kWordQuads, kQuads = kColumns / 4;

  struct Record {
    int8_t levels[kColumns];
    int32_t start;  // what the codes' zero adds to the dot
    float scale;
  };

  static void encode(const float* x, int, Record& record) {
    int8_t levels[kColumns];
    Ints total = hn::Zero(di);
    record.scale = Chunk::round_block(x, levels, [&](int, Ints sums, Ints) SKERRY_LAMBDA { total = total + sums; });
    record.start = hn::ReduceSum(di, total * hn::Set(di, -Ternary::kZero));
    _Pragma("GCC unroll 64") for (int quad = 0; quad < kQuads; ++quad) {
      const auto at = portable::TQ1_0::place(4 * quad);
      std::memcpy(record.levels + 4 * (at.byte / 4 * kWordQuads + at.digit), levels + 4 * quad, 4);
    }
  }

  struct InPlace {
    const uint32_t* block;

    HWY_INLINE void open(const std::byte* chunk, int) { block = Chunk::block(chunk, 0); }

    HWY_INLINE Words codes(int step, int quad, int half) const {
      const uint32_t* word = block + (2 * step + quad / kWordQuads) * kRows;
      return ternary_digits(hn::LoadU(du, word + half * kLanes), quad % kWordQuads);
    }
  };

  struct Panel : InPlace {
    Words quads[kQuads][2];

    Panel() {}

    HWY_INLINE void open(const std::byte* chunk, int columns) {
      InPlace::open(chunk, columns);
      for_steps([&]<int kCount>(int step) SKERRY_LAMBDA {
        SKERRY_UNROLL for (int half = 0; half < 2; ++half) {
          Words digits[kCount];
          SKERRY_UNROLL for (int i = 0; i < kCount; ++i) digits[i] = InPlace::codes(step, i, half);
          SKERRY_UNROLL for (int i = 0; i < kCount; ++i) quads[step * kStepQuads + i][half] = digits[i];
        }
      });
    }

    HWY_INLINE Words codes(int step, int quad, int half) const { return quads[step * kStepQuads + quad][half]; }
  };

  template <int kTokens, class Weights, class Prefetcher>
  static HWY_INLINE void multiply(const Weights& weights, int, const Record* x, float* sums, Prefetcher& prefetcher) {
    Ints dots[kTokens][2];
    for_tile<kTokens>([&](int t, int half) SKERRY_LAMBDA { dots[t][half] = hn::Set(di, x[t].start); });
    for_steps([&]<int kCount>(int step) SKERRY_LAMBDA {
      prefetcher.template advance<4 * kCount>();
      Dots::template add<Chunk::kBits, kCount>(
          dots, [&](int quad, int half) SKERRY_LAMBDA { return weights.codes(step, quad, half); },
          [&](int t) SKERRY_LAMBDA { return x[t].levels + 4 * step * kStepQuads; });
    });
    for_tile<kTokens>([&](int t, int half) SKERRY_LAMBDA {
      const Floats total = hn::ConvertTo(df, dots[t][half]) * read_unit<Ternary>(weights.block, 0, half);
      float* sum = sums + t * kRows + half * kLanes;
      hn::Store(hn::MulAdd(total, hn::Set(df, x[t].scale), hn::Load(df, sum)), df, sum);
    });
  }

 private:
  // Calls visit<its quads>(step).
  template <class Visit>
  static HWY_INLINE void for_steps(const Visit& visit) {
    _Pragma("GCC unroll 1") for (int step = 0; step < kQuads / kStepQuads; ++step) {
      visit.template operator()<kStepQuads>(step);
    }
    visit.template operator()<kQuads % kStepQuads>(kQuads / kStepQuads);
  }
};

}  // namespace skerry::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
