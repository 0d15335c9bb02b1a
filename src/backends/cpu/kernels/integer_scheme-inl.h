// The product of a quantised band and 8-bit activations, for any format. See matmul.cpp for what a scheme is.
#if defined(SKERRY_CPU_INTEGER_SCHEME_INL) == defined(HWY_TARGET_TOGGLE)
#ifdef SKERRY_CPU_INTEGER_SCHEME_INL
#undef SKERRY_CPU_INTEGER_SCHEME_INL
#else
#define SKERRY_CPU_INTEGER_SCHEME_INL
#endif

#include <cstring>
#include <type_traits>

#include "backends/cpu/kernels/dot-inl.h"
#include "backends/cpu/layout.h"

HWY_BEFORE_NAMESPACE();
namespace skerry::cpu::HWY_NAMESPACE {

// One quad of each row of a vector. A band's words are two vectors apart.
template <class Planes>
HWY_INLINE Words read_quad(const uint32_t* words, int quad) {
  Words bits = hn::Zero(du);
  SKERRY_UNROLL for (int width = 8; width > 0; width /= 2) {
    if (!Planes::has(width)) continue;
    const auto place = Planes::place(width, quad);
    Words plane = hn::LoadU(du, words + place.word * 2 * kLanes);
    if (place.shift > place.low) plane = hn::ShiftRightSame(plane, place.shift - place.low);
    if (place.shift < place.low) plane = hn::ShiftLeftSame(plane, place.low - place.shift);
    bits = bits | (plane & hn::Set(du, place.mask));
  }
  return bits;
}

// One unit of each row of a vector.
template <int kDivisor>
HWY_INLINE Floats load_units(portable::HalfUnit<kDivisor>, const uint16_t* bits) {
  return kDivisor == 1 ? load_f16(bits) : load_f16(bits) * hn::Set(df, 1.0f / kDivisor);
}

// The two subnormal units count as 0.
HWY_INLINE Floats load_units(portable::PowerUnit, const uint8_t* bits) {
  const hn::Rebind<uint8_t, decltype(du)> bytes;
  return hn::BitCast(df,
                     hn::ShiftLeft<23>(hn::PromoteTo(du, hn::SaturatedSub(hn::LoadU(bytes, bits), hn::Set(bytes, 1)))));
}

HWY_INLINE Floats load_units(portable::TinyUnit, const uint8_t* bits) {
  const auto halves =
      hn::PromoteTo(hn::Rebind<uint16_t, decltype(du)>(), hn::LoadU(hn::Rebind<uint8_t, decltype(du)>(), bits));
  return hn::PromoteTo(df, hn::BitCast(hn::Rebind<hwy::float16_t, decltype(df)>(), hn::ShiftLeft<7>(halves))) *
         hn::Set(df, 128);
}

// Each code's raised level, less kOffset.
template <class Levels, int kOffset>
HWY_INLINE Words raise(Words codes) {
  constexpr uint64_t kOffsets = kOffset * 0x0101010101010101u;
  if constexpr (Levels::kIsTable) {
    const auto table = hn::Dup128VecFromValues(hn::ScalableTag<uint64_t>(), Levels::kLowBytes ^ kOffsets,
                                               Levels::kHighBytes ^ kOffsets);
    return hn::TableLookupBytes(table, codes);
  } else {
    return codes ^ hn::Set(du, static_cast<uint32_t>(kOffsets));
  }
}

template <class Form>
struct IntegerScheme {
  using Packed = PackedBlock<Form>;
  using Sum = Dot<Form::Levels::kRaisedBits>;

  static constexpr int kRows = 2 * kLanes, kColumns = 256;
  static constexpr int kTileTokens = HWY_REGISTERS == 32 ? 6 : 4;
  static constexpr int kGroups = kColumns / Form::kGroup, kRunGroups = kRun / Form::kGroup;
  static constexpr int kGroupQuads = Form::kGroup / 4, kRunQuads = kRun / 4;
  static constexpr int kZero = Form::kZero - Sum::kCodeOffset;

  // Activations have a scale for each block of the format. Where a block fills the chunk, it is applied once.
  static constexpr bool kOneBlock = Form::kWeights == kColumns;
  static_assert(!Form::kHasMin || kZero == 0);

  static constexpr int block_of(int run) { return kOneBlock ? 0 : run / Packed::kRuns; }

  struct Record {
    int8_t levels[kColumns];
    // From the sum of each group's levels: what multiplies its min, or else what its zero adds to the dot.
    std::conditional_t<Form::kHasMin, float, int32_t> sums[kGroups];
    float scales[kColumns / Form::kWeights];
  };

  static void encode(const float* x, int columns, Record& record) {
    const hn::Rebind<int8_t, decltype(di)> narrow;
    for (int start = 0; start < columns; start += Form::kWeights) {
      // Compared as integers, a NaN is the largest, and so reaches the result. The floor keeps the inverse finite.
      Ints largest = hn::BitCast(di, hn::Set(df, 1e-35f));
      for (int i = start; i < start + Form::kWeights; i += kLanes) {
        largest = hn::Max(largest, hn::BitCast(di, hn::Abs(hn::LoadU(df, x + i))));
      }
      const Floats magnitude = hn::BitCast(df, hn::MaxOfLanes(di, largest));
      const Floats inverse = hn::Set(df, 127 / hn::GetLane(magnitude));
      const float scale = hn::GetLane(magnitude) * (1.0f / 127);
      record.scales[start / Form::kWeights] = scale;

      for (int first = start; first < start + Form::kWeights; first += Form::kGroup) {
        Ints total = hn::Zero(di);
        for (int i = first; i < first + Form::kGroup; i += kLanes) {
          const Ints levels = hn::NearestInt(hn::LoadU(df, x + i) * inverse);
          hn::StoreU(hn::DemoteTo(narrow, levels), narrow, record.levels + i);
          total = total + levels;
        }
        if constexpr (Form::kHasMin) {
          record.sums[first / Form::kGroup] = hn::ReduceSum(di, total) * (kOneBlock ? 1 : scale);
        } else if constexpr (kZero != 0) {
          record.sums[first / Form::kGroup] = hn::ReduceSum(di, total * hn::Set(di, -kZero));
        }
      }
    }
  }

  // Each group's unit * scale and min_unit * min, for both vectors of a band.
  struct Factors {
    Floats scales[kGroups][2], mins[Form::kHasMin ? kGroups : 1][2];

    Factors() {}

    HWY_INLINE void read(const std::byte* chunk, int columns) {
      for (int block = 0; block < (kOneBlock ? 1 : columns / Form::kWeights); ++block) {
        const auto* words = reinterpret_cast<const uint32_t*>(chunk + block * Packed::kRowBytes * kRows);
        const auto* units = reinterpret_cast<const typename Packed::UnitBits*>(words + Packed::kWords * kRows);
        SKERRY_UNROLL for (int half = 0; half < 2; ++half) {
          SKERRY_UNROLL for (int i = 0; i < Packed::kFields; ++i) {
            const Floats unit = load_units(typename Packed::Unit(), units + Packed::unit_of(i) * kRows + half * kLanes);
            auto* factors = i < Packed::kGroups ? scales : mins;
            factors[block * Packed::kGroups + i % Packed::kGroups][half] = times_field(unit, words + half * kLanes, i);
          }
        }
      }
    }

    static HWY_INLINE Floats times_field(Floats unit, const uint32_t* words, int i) {
      if constexpr (Packed::kFieldBits == 0) return unit;
      const Words field = hn::ShiftRightSame(read_quad<typename Packed::Fields>(words, i / 4), i % 4 * 8);
      static_assert(Form::Header::kScaleStep <= 2);
      const Ints steps = hn::ShiftLeft<Form::Header::kScaleStep / 2>(hn::BitCast(di, field & hn::Set(du, 255)));
      return unit * hn::ConvertTo(df, steps + hn::Set(di, Form::Header::kLowestScale));
    }
  };

  // A chunk whose codes are unpacked as they are used.
  struct InPlace {
    Factors factors;
    const std::byte* chunk;

    HWY_INLINE void open(const std::byte* start, int columns) {
      chunk = start;
      factors.read(start, columns);
    }

    HWY_INLINE Words codes(int run, int quad, int half) const {
      const std::byte* block = chunk + block_of(run) * Packed::kRowBytes * kRows;
      const auto* words = reinterpret_cast<const uint32_t*>(block) +
                          Packed::first_code_word(run - block_of(run) * Packed::kRuns) * kRows;
      const Words codes = read_quad<typename Packed::Codes>(words + half * kLanes, quad);
      return raise<typename Form::Levels, Sum::kCodeOffset>(codes);
    }
  };

  // A chunk with a byte for each code.
  struct Panel {
    Factors factors;
    Words quads[kColumns / 4][2];

    Panel() {}

    HWY_INLINE void open(const std::byte* start, int columns) {
      InPlace packed;
      packed.chunk = start;
      factors.read(start, columns);
      for (int run = 0; run < columns / kRun; ++run) {
        SKERRY_UNROLL for (int half = 0; half < 2; ++half) {
          Words unpacked[kRunQuads];
          SKERRY_UNROLL for (int quad = 0; quad < kRunQuads; ++quad) unpacked[quad] = packed.codes(run, quad, half);
          SKERRY_UNROLL for (int quad = 0; quad < kRunQuads; ++quad) quads[run * kRunQuads + quad][half] =
              unpacked[quad];
        }
      }
    }

    HWY_INLINE Words codes(int run, int quad, int half) const { return quads[run * kRunQuads + quad][half]; }
  };

  template <int kTokens, class Weights>
  static HWY_INLINE void add_group(const Weights& weights, int run, int part, const Record* x,
                                   Floats (&totals)[kTokens][2]) {
    const int group = run * kRunGroups + part;
    Sum dots[kTokens][2];
    SKERRY_UNROLL for (int t = 0; t < kTokens; ++t) {
      const Ints start = kZero == 0 ? hn::Zero(di) : hn::Set(di, static_cast<int32_t>(x[t].sums[group]));
      SKERRY_UNROLL for (int half = 0; half < 2; ++half) dots[t][half].start(start);
    }
    SKERRY_UNROLL for (int quad = 0; quad < kGroupQuads; ++quad) {
      const int in_run = part * kGroupQuads + quad;
      const Words codes[] = {weights.codes(run, in_run, 0), weights.codes(run, in_run, 1)};
      SKERRY_UNROLL for (int t = 0; t < kTokens; ++t) {
        uint32_t levels;
        std::memcpy(&levels, x[t].levels + run * kRun + 4 * in_run, sizeof levels);
        SKERRY_UNROLL for (int half = 0; half < 2; ++half) dots[t][half].add(quad, codes[half], hn::Set(du, levels));
      }
    }
    SKERRY_UNROLL for (int t = 0; t < kTokens; ++t) {
      SKERRY_UNROLL for (int half = 0; half < 2; ++half) {
        Floats scale = weights.factors.scales[group][half];
        if constexpr (!kOneBlock) scale = scale * hn::Set(df, x[t].scales[block_of(run)]);
        totals[t][half] = hn::MulAdd(hn::ConvertTo(df, dots[t][half].finish()), scale, totals[t][half]);
        if constexpr (Form::kHasMin) {
          const Floats min = weights.factors.mins[group][half];
          totals[t][half] = hn::NegMulAdd(min, hn::Set(df, x[t].sums[group]), totals[t][half]);
        }
      }
    }
  }

  template <int kTokens, class Weights, class Prefetcher>
  static HWY_INLINE void multiply(const Weights& weights, int columns, const Record* x, float* sums,
                                  Prefetcher& prefetcher) {
    Floats totals[kTokens][2];
    SKERRY_UNROLL for (int t = 0; t < kTokens; ++t) totals[t][0] = totals[t][1] = hn::Zero(df);
    _Pragma("GCC unroll 1") for (int run = 0; run < (kOneBlock ? kColumns : columns) / kRun; ++run) {
      prefetcher.template advance<kRun>();
      SKERRY_UNROLL for (int part = 0; part < kRunGroups; ++part) add_group(weights, run, part, x, totals);
    }
    SKERRY_UNROLL for (int t = 0; t < kTokens; ++t) {
      const Floats scale = hn::Set(df, kOneBlock ? x[t].scales[0] : 1.0f);
      SKERRY_UNROLL for (int half = 0; half < 2; ++half) {
        float* sum = sums + t * kRows + half * kLanes;
        hn::Store(hn::MulAdd(totals[t][half], scale, hn::Load(df, sum)), df, sum);
      }
    }
  }
};

}  // namespace skerry::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
