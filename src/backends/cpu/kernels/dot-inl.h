// Sums of products of bytes, four to a lane, by the best instructions that the target has.
#if defined(SKERRY_CPU_DOT_INL) == defined(HWY_TARGET_TOGGLE)
#ifdef SKERRY_CPU_DOT_INL
#undef SKERRY_CPU_DOT_INL
#else
#define SKERRY_CPU_DOT_INL
#endif

#include "backends/cpu/kernels/simd-inl.h"

HWY_BEFORE_NAMESPACE();
namespace skerry::cpu::HWY_NAMESPACE {

inline constexpr hn::ScalableTag<uint8_t> du8;
inline constexpr hn::ScalableTag<int8_t> di8;
inline constexpr hn::ScalableTag<int16_t> di16;

// A running sum of unsigned codes of kBits bits times activations within ±127. A dot that takes only signed bytes
// cannot hold 8-bit codes, so it takes them less kCodeOffset.
#if HWY_TARGET == HWY_AVX3_DL

template <int kBits>
struct Dot {
  static constexpr int kCodeOffset = 0;
  Ints sum;

  Dot() {}
  HWY_INLINE void start(Ints value) { sum = value; }
  // GCC copies the sum before and after each use of the intrinsic, and then runs out of registers.
  HWY_INLINE void add(int, Words codes, Words x) {
    asm("vpdpbusd %2, %1, %0" : "+v"(sum.raw) : "v"(codes.raw), "v"(x.raw));
  }
  HWY_INLINE Ints finish() const { return sum; }
};

#elif HWY_ARCH_X86

// Pairs of products are summed in 16 bits for as many quads as cannot overflow.
template <int kBits>
struct Dot {
  static constexpr int kCodeOffset = kBits == 8 ? 128 : 0;
  static constexpr int kQuadsIn16Bits = kBits == 8 ? 1 : 128 >> kBits;
  Ints sum;
  hn::Vec<hn::ScalableTag<int16_t> > pairs;

  Dot() {}
  HWY_INLINE void start(Ints value) { sum = value; }
  HWY_INLINE void add(int quad, Words codes, Words x) {
    auto magnitudes = hn::BitCast(du8, codes);
    auto factors = hn::BitCast(di8, x);
    if constexpr (kBits == 8) {
      magnitudes = hn::BitCast(du8, hn::Abs(hn::BitCast(di8, codes)));
      factors = hn::IfNegativeThenNegOrUndefIfZero(hn::BitCast(di8, codes), factors);
    }
    const auto products = hn::SatWidenMulPairwiseAdd(di16, magnitudes, factors);
    if (quad > 0 && quad % kQuadsIn16Bits == 0) sum = finish();
    pairs = quad % kQuadsIn16Bits == 0 ? products : pairs + products;
    // Keeps the sums in order. GCC would otherwise do all multiplications first, and spill them.
    asm("" : "+x"(pairs.raw));
    if (quad > 0 && quad % kQuadsIn16Bits == 0) asm("" : "+x"(sum.raw));
  }
  HWY_INLINE Ints finish() const { return sum + hn::WidenMulPairwiseAdd(di, pairs, hn::Set(di16, 1)); }
};

#else

template <int kBits>
struct Dot {
  static constexpr int kCodeOffset = kBits == 8 ? 128 : 0;
  Ints sum;

  Dot() {}
  HWY_INLINE void start(Ints value) { sum = value; }
  HWY_INLINE void add(int, Words codes, Words x) {
    sum = hn::SumOfMulQuadAccumulate(di, hn::BitCast(di8, codes), hn::BitCast(di8, x), sum);
  }
  HWY_INLINE Ints finish() const { return sum; }
};

#endif

}  // namespace skerry::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
