// The product of 8-bit activations and a format whose groups have floats of their own. See product_loops-inl.h for what
// a scheme is.
#if defined(SKERRY_CPU_SHORT_BLOCK_SCHEME_INL) == defined(HWY_TARGET_TOGGLE)
#ifdef SKERRY_CPU_SHORT_BLOCK_SCHEME_INL
#undef SKERRY_CPU_SHORT_BLOCK_SCHEME_INL
#else
#define SKERRY_CPU_SHORT_BLOCK_SCHEME_INL
#endif

#include "backends/cpu/kernels/codes-inl.h"

HWY_BEFORE_NAMESPACE();
namespace skerry::cpu::HWY_NAMESPACE {

template <class Form, class Dots>
struct ShortBlockScheme : QuantisedChunk<Form, Dots> {
  using Chunk = QuantisedChunk<Form, Dots>;
  using Packed = PackedBlock<Form>;
  using Chunk::kColumns, Chunk::kGroups, Chunk::kGroupQuads, Chunk::kZero;
  static_assert(Packed::kFieldBits == 0);

  struct Record {
    int8_t levels[kColumns];
    // From the sum of each group's levels: what multiplies its min, or else what its zero adds to the dot.
    std::conditional_t<Form::kHasMin, float, int32_t> sums[kGroups];
    float scales[Chunk::kBlocks];
  };

  static void encode(const float* x, int columns, Record& record) {
    for (int block = 0, at = 0; at < columns; ++block, at += Form::kWeights) {
      auto* sums = record.sums + block * Packed::kGroups;
      record.scales[block] = Chunk::round_block(x + at, record.levels + at, [&](int i, Ints sum, Ints) SKERRY_LAMBDA {
        if (Form::kHasMin || kZero != 0) sums[i] = hn::ReduceSum(di, sum * hn::Set(di, Form::kHasMin ? 1 : -kZero));
      });
      for (int i = 0; Form::kHasMin && i < Packed::kGroups; ++i) sums[i] *= record.scales[block];
    }
  }

  struct Factors {
    Floats scales[kGroups][2], mins[Form::kHasMin ? kGroups : 1][2];

    Factors() {}

    HWY_INLINE void read(const std::byte* chunk, int columns) {
      for (int block = 0; block < columns / Form::kWeights; ++block) {
        for_tile<Packed::kFields>([&](int i, int half) SKERRY_LAMBDA {
          (i < Packed::kGroups ? scales : mins)[block * Packed::kGroups + i % Packed::kGroups][half] =
              read_unit<Form>(Chunk::block(chunk, block), Packed::unit_of(i), half);
        });
      }
    }
  };

  using InPlace = typename Chunk::template Lying<Factors>;
  using Panel = typename Chunk::template Unpacked<Factors>;

  template <int kTokens, class Weights>
  static HWY_INLINE void add_group(const Weights& weights, int run, int part, const Record* x,
                                   Floats (&totals)[kTokens][2]) {
    const int group = run * (kRun / Form::kGroup) + part;
    Ints dots[kTokens][2];
    for_tile<kTokens>([&](int t, int half) SKERRY_LAMBDA {
      dots[t][half] = kZero == 0 ? hn::Zero(di) : hn::Set(di, static_cast<int32_t>(x[t].sums[group]));
    });
    Dots::template add<Chunk::kBits, kGroupQuads>(
        dots, [&](int quad, int half) SKERRY_LAMBDA { return weights.codes(run, part * kGroupQuads + quad, half); },
        [&](int t) SKERRY_LAMBDA { return x[t].levels + group * Form::kGroup; });
    for_tile<kTokens>([&](int t, int half) SKERRY_LAMBDA {
      const Floats scale = weights.factors.scales[group][half] * hn::Set(df, x[t].scales[run / Packed::kRuns]);
      totals[t][half] = hn::MulAdd(hn::ConvertTo(df, dots[t][half]), scale, totals[t][half]);
      if constexpr (Form::kHasMin) {
        const Floats min = weights.factors.mins[group][half];
        totals[t][half] = hn::NegMulAdd(min, hn::Set(df, x[t].sums[group]), totals[t][half]);
      }
    });
  }

  template <int kTokens, class Weights, class Prefetcher>
  static HWY_INLINE void multiply(const Weights& weights, int columns, const Record* x, float* sums,
                                  Prefetcher& prefetcher) {
    Floats totals[kTokens][2];
    for_tile<kTokens>([&](int t, int half) SKERRY_LAMBDA { totals[t][half] = hn::Zero(df); });
    _Pragma("GCC unroll 1") for (int run = 0; run < columns / kRun; ++run) {
      prefetcher.template advance<kRun>();
      SKERRY_UNROLL for (int part = 0; part < kRun / Form::kGroup; ++part) add_group(weights, run, part, x, totals);
    }
    for_tile<kTokens>([&](int t, int half) SKERRY_LAMBDA {
      float* sum = sums + t * kRows + half * kLanes;
      hn::Store(totals[t][half] + hn::Load(df, sum), df, sum);
    });
  }
};

}  // namespace skerry::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
