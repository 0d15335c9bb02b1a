// The product of many tokens and a band, with both rounded to 16-bit integers, whose dots do twice the work of an f32
// multiply-add. See product_loops-inl.h for what a scheme is.
//
// A token's chunk and a row's each have one step, which leaves them no longer than the root of 2^31 as vectors, so that
// their dot fits in 32 bits. Together they err about half as much as activations rounded to f16 would.
#if defined(SKERRY_CPU_INT16_SCHEME_INL) == defined(HWY_TARGET_TOGGLE)
#ifdef SKERRY_CPU_INT16_SCHEME_INL
#undef SKERRY_CPU_INT16_SCHEME_INL
#else
#define SKERRY_CPU_INT16_SCHEME_INL
#endif

#include <algorithm>
#include <cstring>

#include "backends/cpu/kernels/codes-inl.h"
#include "backends/cpu/kernels/float_scheme-inl.h"

HWY_BEFORE_NAMESPACE();
namespace skerry::cpu::HWY_NAMESPACE {

template <class Form, class Dots>
struct Int16Scheme {
  static constexpr int kColumns = Form::kQuantised ? 256 : 128;

  // Winograd's inner product: (w0 + x1)(w1 + x0) - w0 w1 - x0 x1. It trades half the multiplications for additions,
  // which more pipes take, and costs a bit of the largest level, which only quantised weights can spare.
  static constexpr bool kCrossed = Form::kQuantised;
  static constexpr int kTileTokens = HWY_REGISTERS == 32 ? 12 : kCrossed ? 3 : 5;

  struct Record {
    int16_t levels[kColumns];
    float step;
    uint32_t start;  // of its dots
  };

  static void encode(const float* x, int columns, Record& record) {
    Floats values[kColumns / kLanes];
    for (int i = 0; i < kColumns; i += kLanes) {
      values[i / kLanes] = hn::LoadN(df, x + std::min(i, columns), std::max(columns - i, 0));
    }
    const Floats step = step_of<true>(values), inverse = hn::Set(df, 1) / step;
    const hn::Rebind<int16_t, decltype(di)> narrow;
    for (int i = 0; i < kColumns; i += kLanes) {
      hn::StoreU(hn::DemoteTo(narrow, hn::NearestInt(values[i / kLanes] * inverse)), narrow, record.levels + i);
    }
    record.step = hn::GetLane(step);
    record.start = 0;
    for (int i = 0; kCrossed && i < kColumns; i += 4) {
      for (const int j : {i, i + 1}) record.start -= record.levels[j] * record.levels[j + 2];
    }
  }

  struct Panel {
    Words pairs[kColumns / 2][2];
    Floats steps[2];
    Ints crossed[2];

    Panel() {}

    HWY_NOINLINE void open(const std::byte* chunk, int columns) {
      for (int half = 0; half < 2; ++half) {
        Floats values[kColumns];
        read(chunk, columns, half, values);
        for (int i = columns; i < kColumns; ++i) values[i] = hn::Zero(df);
        // With a power of two for a step, all but the smallest float weights stay exact.
        const Floats least = step_of<false>(values);
        const Words fraction = hn::Set(du, 0x7fffff);
        const Floats step = hn::BitCast(df, hn::AndNot(fraction, hn::BitCast(du, least) + fraction));
        steps[half] = hn::IfThenElse(hn::IsFinite(least), step, hn::NaN(df));
        const Floats inverse = hn::Set(df, 1) / step, rounder = hn::Set(df, 0x1.8p23f);
        for (int i = 0; i < kColumns; i += 2) {
          const Words first = hn::BitCast(du, hn::MulAdd(values[i], inverse, rounder));
          const Words second = hn::BitCast(du, hn::MulAdd(values[i + 1], inverse, rounder));
          pairs[i / 2][half] = hn::OrAnd(hn::ShiftLeft<16>(second), first, hn::Set(du, 0xffff));
        }
        Ints sum = hn::Zero(di);
        for (int i = 0; kCrossed && i < kColumns / 2; i += 2) Dots::add_int16(sum, pairs[i][half], pairs[i + 1][half]);
        crossed[half] = sum;
      }
    }
  };

  using InPlace = Panel;

  template <int kTokens, class Prefetcher>
  static HWY_INLINE void multiply(const Panel& weights, int columns, const Record* x, float* sums,
                                  Prefetcher& prefetcher) {
    constexpr int kStep = 8;
    Ints dots[kTokens][2];
    for_tile<kTokens>([&](int t, int half) SKERRY_LAMBDA {
      dots[t][half] = kCrossed ? hn::Set(di, static_cast<int32_t>(x[t].start)) - weights.crossed[half] : hn::Zero(di);
    });
    const Words(*pairs)[2] = weights.pairs;
    _Pragma("GCC unroll 1") for (int64_t first = 0; first < columns; first += kStep, pairs += kStep / 2) {
      prefetcher.template advance<kStep>();
      const auto levels = [&](int t, int pair) SKERRY_LAMBDA {
        uint32_t two;
        std::memcpy(&two, x[t].levels + first + 2 * pair, sizeof two);
        return hn::Set(du, two);
      };
      SKERRY_UNROLL for (int i = 0; i < kStep / 2; i += 1 + kCrossed) {
        for_tile<kTokens>([&](int t, int half) SKERRY_LAMBDA {
          if constexpr (kCrossed) {
            Dots::add_int16(dots[t][half], sum_of(pairs[i][half], levels(t, i + 1)),
                            sum_of(pairs[i + 1][half], levels(t, i)));
          } else {
            Dots::add_int16(dots[t][half], pairs[i][half], levels(t, i));
          }
        });
      }
    }
    for_tile<kTokens>([&](int t, int half) SKERRY_LAMBDA {
      float* sum = sums + t * kRows + half * kLanes;
      const Floats total = hn::ConvertTo(df, dots[t][half]) * weights.steps[half];
      hn::Store(hn::MulAdd(total, hn::Set(df, x[t].step), hn::Load(df, sum)), df, sum);
    });
  }

 private:
  static HWY_INLINE Words sum_of(Words a, Words b) {
    return hn::BitCast(du, hn::BitCast(di16, a) + hn::BitCast(di16, b));
  }

  // The least step for each lane's values, or else for those of all lanes together.
  template <bool kAllLanes, int kCount>
  static HWY_INLINE Floats step_of(const Floats (&values)[kCount]) {
    constexpr float kLongest = 46300;  // which leaves room for the rounding
    constexpr int kChains = 4;
    // Compared as integers, a NaN is the largest, and so reaches the result. The floor keeps inverses finite.
    Ints bits[kChains];
    SKERRY_UNROLL for (Ints& chain : bits) chain = hn::BitCast(di, hn::Set(df, 1e-33f));
    for (int i = 0; i < kCount; i += kChains) {
      SKERRY_UNROLL for (int j = 0; j < kChains; ++j) bits[j] =
          hn::Max(bits[j], hn::BitCast(di, hn::Abs(values[i + j])));
    }
    const Ints most = hn::Max(hn::Max(bits[0], bits[1]), hn::Max(bits[2], bits[3]));
    const Floats largest = hn::BitCast(df, kAllLanes ? hn::MaxOfLanes(di, most) : most);
    const Floats inverse = hn::Set(df, 1) / largest;
    Floats squares[kChains];
    SKERRY_UNROLL for (Floats& chain : squares) chain = hn::Zero(df);
    for (int i = 0; i < kCount; i += kChains) {
      SKERRY_UNROLL for (int j = 0; j < kChains; ++j) {
        const Floats share = values[i + j] * inverse;
        squares[j] = hn::MulAdd(share, share, squares[j]);
      }
    }
    const Floats total = (squares[0] + squares[1]) + (squares[2] + squares[3]);
    const Floats length = hn::Sqrt(kAllLanes ? hn::SumOfLanes(df, total) : total);
    // An infinity makes the length NaN, which Max passes on from its second argument.
    return largest * hn::Max(hn::Set(df, 1.0f / (INT16_MAX >> kCrossed)), length * hn::Set(df, 1 / kLongest));
  }

  static HWY_INLINE void read(const std::byte* chunk, int columns, int half, Floats* values) {
    if constexpr (Form::kQuantised) {
      using Chunk = QuantisedChunk<Form, Dots>;
      static_assert(Form::kGroup == kRun && Chunk::kZero == 0 && Chunk::kBits == 8 && !Form::kHasMin);
      for (int run = 0; run < columns / kRun; ++run) {
        const uint32_t* block = Chunk::block(chunk, run / Chunk::Packed::kRuns);
        Floats scale = read_unit<Form>(block, 0, half);
        if constexpr (Chunk::Packed::kFieldBits > 0) {
          scale = scale * hn::ConvertTo(df, read_field<Form>(block + half * kLanes, run));
        }
        SKERRY_UNROLL for (int i = 0; i < kRun; ++i) {
          const Ints codes = hn::BitCast(di, Chunk::read_codes(chunk, run, i / 4, half));
          *values++ = hn::ConvertTo(df, hn::ShiftRight<24>(hn::ShiftLeftSame(codes, 24 - i % 4 * 8))) * scale;
        }
      }
    } else {
      typename FloatScheme<Form>::InPlace weights;
      weights.open(chunk, columns);
      for (int column = 0; column < columns; ++column) values[column] = weights.at(column, half);
    }
  }
};

}  // namespace skerry::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
