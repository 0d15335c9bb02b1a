// The product of a band of F32, F16 or BF16 weights and f32 activations. See product_loops-inl.h for what a scheme is.
#if defined(SKERRY_CPU_FLOAT_SCHEME_INL) == defined(HWY_TARGET_TOGGLE)
#ifdef SKERRY_CPU_FLOAT_SCHEME_INL
#undef SKERRY_CPU_FLOAT_SCHEME_INL
#else
#define SKERRY_CPU_FLOAT_SCHEME_INL
#endif

#include <algorithm>

#include "backends/cpu/kernels/simd-inl.h"
#include "portable/formats/floats.h"

HWY_BEFORE_NAMESPACE();
namespace skerry::cpu::HWY_NAMESPACE {

HWY_INLINE Floats widen(portable::F32, const float* weights) { return hn::LoadU(df, weights); }
HWY_INLINE Floats widen(portable::F16, const uint16_t* weights) { return load_f16(weights); }
HWY_INLINE Floats widen(portable::BF16, const uint16_t* weights) {
  const hn::Rebind<uint16_t, decltype(du)> d16;
  return hn::BitCast(df, hn::ShiftLeft<16>(hn::PromoteTo(du, hn::LoadU(d16, weights))));
}

template <class Form>
struct FloatScheme {
  static constexpr int kRows = 2 * kLanes, kColumns = 128;
  static constexpr int kTileTokens = HWY_REGISTERS == 32 ? 12 : 6;

  struct Record {
    float x[kColumns];
  };

  static void encode(const float* x, int columns, Record& record) { std::copy_n(x, columns, record.x); }

  struct InPlace {
    const typename Form::Block* chunk;

    HWY_INLINE void open(const std::byte* start, int) { chunk = reinterpret_cast<const typename Form::Block*>(start); }
    HWY_INLINE Floats at(int column, int half) const { return widen(Form{}, chunk + column * kRows + half * kLanes); }
  };

  struct Panel {
    Floats weights[kColumns][2];

    Panel() {}

    HWY_INLINE void open(const std::byte* start, int columns) {
      InPlace packed;
      packed.open(start, columns);
      for (int column = 0; column < columns; ++column) {
        SKERRY_UNROLL for (int half = 0; half < 2; ++half) weights[column][half] = packed.at(column, half);
      }
    }

    HWY_INLINE Floats at(int column, int half) const { return weights[column][half]; }
  };

  template <int kTokens, class Weights>
  static HWY_INLINE void add_column(const Weights& weights, int column, const Record* x, Floats (&totals)[kTokens][2]) {
    const Floats both[] = {weights.at(column, 0), weights.at(column, 1)};
    SKERRY_UNROLL for (int t = 0; t < kTokens; ++t) {
      const Floats value = hn::Set(df, x[t].x[column]);
      SKERRY_UNROLL for (int half = 0; half < 2; ++half) totals[t][half] =
          hn::MulAdd(both[half], value, totals[t][half]);
    }
  }

  template <int kTokens, class Weights, class Prefetcher>
  static HWY_INLINE void multiply(const Weights& weights, int columns, const Record* x, float* sums,
                                  Prefetcher& prefetcher) {
    constexpr int kStep = 4;
    Floats totals[kTokens][2];
    SKERRY_UNROLL for (int t = 0; t < kTokens; ++t) totals[t][0] = totals[t][1] = hn::Zero(df);
    int column = 0;
    for (; column + kStep <= columns; column += kStep) {
      prefetcher.template advance<kStep>();
      SKERRY_UNROLL for (int i = 0; i < kStep; ++i) add_column(weights, column + i, x, totals);
    }
    _Pragma("GCC unroll 1") for (; column < columns; ++column) add_column(weights, column, x, totals);
    SKERRY_UNROLL for (int t = 0; t < kTokens; ++t) {
      SKERRY_UNROLL for (int half = 0; half < 2; ++half) {
        float* sum = sums + t * kRows + half * kLanes;
        hn::Store(totals[t][half] + hn::Load(df, sum), df, sum);
      }
    }
  }
};

}  // namespace skerry::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
