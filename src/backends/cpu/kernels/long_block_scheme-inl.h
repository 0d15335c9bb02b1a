// The product of 8-bit activations and a format whose block fills a chunk, and whose groups' scales and mins are whole
// numbers. See product_loops-inl.h for what a scheme is.
#if defined(SKERRY_CPU_LONG_BLOCK_SCHEME_INL) == defined(HWY_TARGET_TOGGLE)
#ifdef SKERRY_CPU_LONG_BLOCK_SCHEME_INL
#undef SKERRY_CPU_LONG_BLOCK_SCHEME_INL
#else
#define SKERRY_CPU_LONG_BLOCK_SCHEME_INL
#endif

#include <algorithm>
#include <cstdlib>

#include "backends/cpu/kernels/codes-inl.h"

HWY_BEFORE_NAMESPACE();
namespace skerry::cpu::HWY_NAMESPACE {

template <class Form, class Dots>
struct LongBlockScheme : QuantisedChunk<Form, Dots> {
  using Chunk = QuantisedChunk<Form, Dots>;
  using Packed = PackedBlock<Form>;
  using Chunk::kColumns, Chunk::kGroups, Chunk::kGroupQuads, Chunk::kZero;

  // A record is narrow if no weights could take half of a group's dot past 16 bits. With these forms all or nearly all
  // are, since few of a block's activations come near its largest. Their totals are exact integers, so that narrow and
  // other records may take different routes and still give the same bits.
  static constexpr bool kUsuallyNarrow = Dots::kHasNarrow && (Form::kGroup << Chunk::kBits) <= 1024;
  static constexpr bool kMayOverflow = kUsuallyNarrow && Form::kGroup / 2 * 127 * Form::kReach > INT16_MAX;
  static constexpr bool kStartsPairs = kUsuallyNarrow && kZero != 0;
  using Totals = std::conditional_t<kUsuallyNarrow, Ints, Floats>;

  struct Record {
    int8_t levels[kColumns];
    int32_t starts[kZero != 0 ? kGroups : 1];         // what each group's zero adds to its dot
    int32_t pair_starts[kStartsPairs ? kGroups : 1];  // the same, for the first and second pairs of its quads
    int8_t sums[2][Form::kHasMin ? kGroups : 2];      // of each group's levels: 128 * sums[0] + sums[1]
    float scale;
    bool narrow;
  };

  static void encode(const float* x, int, Record& record) {
    int furthest = 0;
    record.scale = Chunk::round_block(x, record.levels, [&](int i, Ints sums, Ints magnitudes) SKERRY_LAMBDA {
      // A sum and a magnitude share a word. Narrow dots keep the first and second pairs of quads apart.
      const Ints both = sums + hn::ShiftLeft<16>(magnitudes);
      const uint32_t whole = hn::ReduceSum(di, both);
      const int sum = static_cast<int16_t>(whole);  // a NaN's level may be any integer
      if constexpr (kZero != 0) record.starts[i] = -kZero * sum;
      if constexpr (Form::kHasMin) record.sums[0][i] = sum >> 7, record.sums[1][i] = sum & 127;
      if constexpr (kStartsPairs || kMayOverflow) {
        const uint32_t seconds =
            hn::ReduceSum(di, hn::IfThenElseZero(hn::TestBit(hn::Iota(di, 0), hn::Set(di, 2)), both));
        if constexpr (kMayOverflow) furthest = std::max({furthest, reach_of(whole - seconds), reach_of(seconds)});
        const uint32_t starts = (-kZero * seconds << 16) | (-kZero * (whole - seconds) & 0xffff);
        if constexpr (kStartsPairs) record.pair_starts[i] = starts;
      }
    });
    record.narrow = furthest * Form::kReach <= INT16_MAX;
  }

  struct Factors {
    Totals scales[kGroups][2];   // as integers, in both halves of a word. Otherwise times the unit
    Words mins[kGroups / 4][2];  // a quad of groups in each
    Floats units[Packed::kUnits][2];

    Factors() {}

    // After the units.
    HWY_INLINE void set_scale(int group, int half, Ints scale) {
      if constexpr (kUsuallyNarrow) {
        scales[group][half] = hn::ShiftLeft<16>(scale) | (scale & hn::Set(di, 0xffff));
      } else {
        scales[group][half] = hn::ConvertTo(df, scale) * units[0][half];
      }
    }

    HWY_INLINE void read(const std::byte* chunk, int) {
      const uint32_t* words = Chunk::block(chunk, 0);
      for_tile<kGroups>([&](int i, int half) SKERRY_LAMBDA {
        if (i < Packed::kUnits) units[i][half] = read_unit<Form>(words, i, half);
        set_scale(i, half, read_field<Form>(words + half * kLanes, i));
        if (!Form::kHasMin || i % 4 != 0) return;
        mins[i / 4][half] = read_quad<typename Packed::Fields>(words + half * kLanes, (kGroups + i) / 4);
      });
    }
  };
  static_assert(Packed::kUnits == 1 + Form::kHasMin);
  static_assert(!Form::kHasMin ||
                (Form::Header::kLowestScale == 0 && Form::Header::kScaleStep == 1 && Packed::kFieldBits < 8));

  template <class Otherwise>
  using LookedUpOr = std::conditional_t<OnGrid<Form>, typename Chunk::template LookedUp<Factors>, Otherwise>;
  using InPlace = LookedUpOr<typename Chunk::template Lying<Factors>>;
  using Panel = LookedUpOr<typename Chunk::template Unpacked<Factors>>;

  template <int kTokens, class Weights, class Prefetcher>
  static HWY_INLINE void multiply(const Weights& weights, int, const Record* x, float* sums, Prefetcher& prefetcher) {
    constexpr bool kNarrow = kUsuallyNarrow && kTokens > 1;
    bool fits = true;
    SKERRY_UNROLL for (int t = 0; kNarrow && kMayOverflow && t < kTokens; ++t) fits &= x[t].narrow;
    if (!fits) [[unlikely]] {
      return multiply_each(weights, x, kTokens, sums);
    }
    multiply_tile<kTokens, kNarrow>(weights, x, sums, prefetcher);
  }

 private:
  // The most that some levels could give against weights of 1. Where no weight is negative, only one sign adds up.
  static HWY_INLINE int reach_of(uint32_t sum_and_magnitude) {
    const int sum = static_cast<int16_t>(sum_and_magnitude), magnitude = (sum_and_magnitude >> 16) + (sum < 0);
    return kZero == 0 ? (magnitude + std::abs(sum)) / 2 : magnitude;
  }

  struct NoPrefetcher {
    template <int>
    void advance() {}
  };

  template <class Weights>
  static HWY_NOINLINE void multiply_each(const Weights& weights, const Record* x, int tokens, float* sums) {
    NoPrefetcher none;
    for (int t = 0; t < tokens; ++t) multiply_tile<1, false>(weights, x + t, sums + t * kRows, none);
  }

  template <int kTokens, bool kNarrow, class Weights, class Prefetcher>
  static HWY_INLINE void multiply_tile(const Weights& weights, const Record* x, float* sums, Prefetcher& prefetcher) {
    Totals totals[kTokens][2];
    for_tile<kTokens>([&](int t, int half) SKERRY_LAMBDA { totals[t][half] = hn::Zero(hn::DFromV<Totals>()); });
    _Pragma("GCC unroll 1") for (int run = 0; run < kColumns / kRun; ++run) {
      prefetcher.template advance<kRun>();
      SKERRY_UNROLL for (int part = 0; part < kRun / Form::kGroup; ++part) {
        add_group<kNarrow>(weights, run, part, x, totals);
      }
    }
    Ints mins[kTokens][2];
    if constexpr (Form::kHasMin) dot_mins(weights.factors, x, mins);
    for_tile<kTokens>([&](int t, int half) SKERRY_LAMBDA {
      Floats total = hn::BitCast(df, totals[t][half]);
      if constexpr (kUsuallyNarrow) total = hn::ConvertTo(df, totals[t][half]) * weights.factors.units[0][half];
      if constexpr (Form::kHasMin) {
        total = hn::NegMulAdd(hn::ConvertTo(df, mins[t][half]), weights.factors.units[1][half], total);
      }
      float* sum = sums + t * kRows + half * kLanes;
      hn::Store(hn::MulAdd(total, hn::Set(df, x[t].scale), hn::Load(df, sum)), df, sum);
    });
  }

  template <bool kNarrow, int kTokens, class Weights>
  static HWY_INLINE void add_group(const Weights& weights, int run, int part, const Record* x,
                                   Totals (&totals)[kTokens][2]) {
    const int group = run * (kRun / Form::kGroup) + part;
    const auto codes = [&](int quad, int half)
                           SKERRY_LAMBDA { return weights.codes(run, part * kGroupQuads + quad, half); };
    const auto levels = [&](int t) SKERRY_LAMBDA { return x[t].levels + group * Form::kGroup; };
    const auto start = [&](int t) SKERRY_LAMBDA {
      return hn::Set(di, kZero == 0 ? 0 : (kNarrow ? x[t].pair_starts : x[t].starts)[group]);
    };
    const auto& scales = weights.factors.scales[group];
    if constexpr (kNarrow) {
      Dots::template add_narrow<kGroupQuads>(totals, codes, levels, start, scales);
    } else {
      Ints dots[kTokens][2];
      for_tile<kTokens>([&](int t, int half) SKERRY_LAMBDA { dots[t][half] = start(t); });
      Dots::template add<Chunk::kBits, kGroupQuads>(dots, codes, levels);
      for_tile<kTokens>([&](int t, int half) SKERRY_LAMBDA {
        if constexpr (kUsuallyNarrow) {
          totals[t][half] = hn::MulAdd(dots[t][half], hn::ShiftRight<16>(scales[half]), totals[t][half]);
        } else {
          totals[t][half] = hn::MulAdd(hn::ConvertTo(df, dots[t][half]), scales[half], totals[t][half]);
        }
      });
    }
  }

  template <int kTokens>
  static HWY_INLINE void dot_mins(const Factors& factors, const Record* x, Ints (&dots)[kTokens][2]) {
    SKERRY_UNROLL for (int digit = 0; digit < 2; ++digit) {
      for_tile<kTokens>([&](int t, int half) SKERRY_LAMBDA {
        dots[t][half] = digit == 0 ? hn::Zero(di) : hn::ShiftLeft<7>(dots[t][half]);
      });
      Dots::template add<Packed::kFieldBits, kGroups / 4>(
          dots, [&](int quad, int half) SKERRY_LAMBDA { return factors.mins[quad][half]; },
          [&](int t) SKERRY_LAMBDA { return x[t].sums[digit]; });
    }
  }
};

}  // namespace skerry::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
