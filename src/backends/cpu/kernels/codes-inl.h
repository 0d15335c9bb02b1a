// What the schemes for quantised weights share: reading a band's codes, and rounding activations to 8 bits.
#if defined(SKERRY_CPU_CODES_INL) == defined(HWY_TARGET_TOGGLE)
#ifdef SKERRY_CPU_CODES_INL
#undef SKERRY_CPU_CODES_INL
#else
#define SKERRY_CPU_CODES_INL
#endif

#include "backends/cpu/kernels/grids-inl.h"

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

// A block's field i, for each row of a vector.
template <class Form>
HWY_INLINE Ints read_field(const uint32_t* words, int i) {
  using Fields = typename PackedBlock<Form>::Fields;
  const Words field = hn::ShiftRightSame(read_quad<Fields>(words, i / 4), i % 4 * 8) & hn::Set(du, 255);
  static_assert(Form::Header::kScaleStep <= 2);
  return hn::ShiftLeft<Form::Header::kScaleStep / 2>(hn::BitCast(di, field)) + hn::Set(di, Form::Header::kLowestScale);
}

template <class Form>
HWY_INLINE Floats read_unit(const uint32_t* block, int unit, int half) {
  using Packed = PackedBlock<Form>;
  const auto* units = reinterpret_cast<const typename Packed::UnitBits*>(block + Packed::kWords * kRows);
  return load_units(typename Packed::Unit(), units + unit * kRows + half * kLanes);
}

template <class Form, class Dots>
struct QuantisedChunk {
  using Packed = PackedBlock<Form>;
  static constexpr int kColumns = 256, kTileTokens = HWY_TARGET == HWY_SSE2 ? 2 : HWY_REGISTERS == 32 ? 6 : 4;
  static constexpr int kBlocks = kColumns / Form::kWeights, kGroups = kColumns / Form::kGroup;
  static constexpr int kGroupQuads = Form::kGroup / 4, kRunQuads = kRun / 4;

  // Dots take bytes of kBits bits, each a level plus kZero.
  static constexpr int kBits = Form::Levels::kRaisedBits, kCodeOffset = Dots::kSigned && kBits == 8 ? 128 : 0;
  static constexpr int kZero = Form::kZero - kCodeOffset;
  static_assert(!Form::kHasMin || kZero == 0);

  static HWY_INLINE const uint32_t* block(const std::byte* chunk, int index) {
    return reinterpret_cast<const uint32_t*>(chunk + index * Packed::kRowBytes * kRows);
  }

  // Rounds a block, calls group(index, sums, magnitudes) with each group's levels summed lane by lane, and gives the
  // scale.
  template <class Group>
  static HWY_INLINE float round_block(const float* x, int8_t* out, const Group& group) {
    const hn::Rebind<int8_t, decltype(di)> narrow;
    // Compared as integers, a NaN is the largest, and so reaches the result. The floor keeps the inverse finite.
    Ints largest = hn::BitCast(di, hn::Set(df, 1e-35f));
    for (int i = 0; i < Form::kWeights; i += kLanes) {
      largest = hn::Max(largest, hn::BitCast(di, hn::Abs(hn::LoadU(df, x + i))));
    }
    const float magnitude = hn::GetLane(hn::BitCast(df, hn::MaxOfLanes(di, largest)));
    const Floats inverse = hn::Set(df, 127 / magnitude);
    for (int first = 0; first < Form::kWeights; first += Form::kGroup) {
      Ints sums = hn::Zero(di), magnitudes = hn::Zero(di);
      for (int i = first; i < first + Form::kGroup; i += kLanes) {
        const Ints levels = hn::NearestInt(hn::LoadU(df, x + i) * inverse);
        hn::StoreU(hn::DemoteTo(narrow, levels), narrow, out + i);
        sums = sums + levels, magnitudes = magnitudes + hn::Abs(levels);
      }
      group(first / Form::kGroup, sums, magnitudes);
    }
    return magnitude * (1.0f / 127);
  }

  // Codes are unpacked as they are used. Quads count on past their run.
  template <class Factors>
  struct Lying {
    Factors factors;
    const std::byte* chunk;

    Lying() {}

    HWY_INLINE void open(const std::byte* start, int columns) {
      chunk = start;
      factors.read(start, columns);
    }

    HWY_INLINE Words codes(int run, int quad, int half) const {
      return read_codes(chunk, run + quad / kRunQuads, quad % kRunQuads, half);
    }
  };

  // With a byte for each code.
  template <class Factors>
  struct Unpacked {
    Factors factors;
    Words quads[kColumns / 4][2];

    Unpacked() {}

    HWY_INLINE void open(const std::byte* start, int columns) {
      factors.read(start, columns);
      _Pragma("GCC unroll 1") for (int run = 0; run < columns / kRun; ++run) {
        SKERRY_UNROLL for (int half = 0; half < 2; ++half) {
          Words unpacked[kRunQuads];
          SKERRY_UNROLL for (int i = 0; i < kRunQuads; ++i) unpacked[i] = read_codes(start, run, i, half);
          SKERRY_UNROLL for (int i = 0; i < kRunQuads; ++i) quads[run * kRunQuads + i][half] = unpacked[i];
        }
      }
    }

    HWY_INLINE Words codes(int run, int quad, int half) const { return quads[run * kRunQuads + quad][half]; }
  };

  // The same for a form with a grid, whose lookups need more registers than a tile leaves.
  template <class Factors>
  struct LookedUp : Unpacked<Factors> {
    LookedUp() {}

    HWY_NOINLINE HWY_FLATTEN void open(const std::byte* start, int) {
      const uint32_t* words = block(start, 0);
      SKERRY_UNROLL for (int half = 0; half < 2; ++half) {
        uint16_t units[kLanes];
        const hn::Rebind<uint16_t, decltype(du)> halves;
        hn::StoreU(hn::TruncateTo(halves, read_grid_run<Form>(words, 0, half).unit().v), halves, units);
        this->factors.units[0][half] = load_units(typename Form::Header::Unit(), units);
      }
      _Pragma("GCC unroll 1") for (int run = 0; run < Packed::kRuns; ++run) {
        for_tile<Packed::kRunGroups>([&](int group, int half) SKERRY_LAMBDA {
          const Ints field = hn::BitCast(di, read_grid_run<Form>(words, run, half).scale_field(group).v);
          this->factors.set_scale(run * Packed::kRunGroups + group, half, field + field + hn::Set(di, 1));
        });
        look_up_run<Form>(words, run, [&](int quad, int half, Words codes) SKERRY_LAMBDA {
          this->quads[run * kRunQuads + quad][half] = raise<typename Form::Levels, kCodeOffset>(codes);
        });
      }
    }
  };

  static HWY_INLINE Words read_codes(const std::byte* chunk, int run, int quad, int half) {
    const int index = kBlocks == 1 ? 0 : run / Packed::kRuns;
    const uint32_t* words = block(chunk, index) + Packed::first_code_word(run - index * Packed::kRuns) * kRows;
    return raise<typename Form::Levels, kCodeOffset>(read_quad<typename Packed::Codes>(words + half * kLanes, quad));
  }
};

}  // namespace skerry::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
