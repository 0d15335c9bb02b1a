// Sums of products of bytes, four to a lane, for a tile of two vectors of rows by a few tokens. Each way to make them
// has:
//
//   kSigned           whether codes must fit in signed bytes. Otherwise they are unsigned
//   add<kBits, kQuads>(dots, codes, levels)
//                     adds codes(quad, half), of kBits bits, times the bytes from levels(token), which are within ±127
//   kHasNarrow        whether it has add_narrow(), which is quicker where a group's dot is known to fit in 16 bits
//   add_int16()       on x86, adds products of 16-bit integers, two to a lane
//
// Instructions that Highway has no target for are written in assembly, which needs no flag of the compiler's.
#if defined(SKERRY_CPU_DOT_INL) == defined(HWY_TARGET_TOGGLE)
#ifdef SKERRY_CPU_DOT_INL
#undef SKERRY_CPU_DOT_INL
#else
#define SKERRY_CPU_DOT_INL
#endif

#include <algorithm>
#include <cstring>
#include <type_traits>

#include "backends/cpu/kernels/simd-inl.h"

HWY_BEFORE_NAMESPACE();
namespace skerry::cpu::HWY_NAMESPACE {

inline constexpr hn::ScalableTag<uint8_t> du8;
inline constexpr hn::ScalableTag<int8_t> di8;
inline constexpr hn::ScalableTag<int16_t> di16;
using Shorts = hn::Vec<hn::ScalableTag<int16_t>>;

inline constexpr int kRows = 2 * kLanes;  // of a band

// A lambda that handles vectors, inlined as HWY_INLINE functions are.
#define SKERRY_LAMBDA HWY_ATTR __attribute__((always_inline))

// Calls visit(token, half) for each vector of a tile.
template <int kTokens, class Visit>
HWY_INLINE void for_tile(const Visit& visit) {
  SKERRY_UNROLL for (int i = 0; i < 2 * kTokens; ++i) visit(i / 2, i % 2);
}

// Calls add(token, half, codes, levels) for one quad, whose levels are the same in every lane.
template <int kTokens, class Codes, class Levels, class Add>
HWY_INLINE void for_quad(int quad, const Codes& codes, const Levels& levels, const Add& add) {
  const Words both[] = {codes(quad, 0), codes(quad, 1)};
  SKERRY_UNROLL for (int t = 0; t < kTokens; ++t) {
    uint32_t four;
    std::memcpy(&four, levels(t) + 4 * quad, sizeof four);
    SKERRY_UNROLL for (int half = 0; half < 2; ++half) add(t, half, both[half], hn::Set(du, four));
  }
}

#if HWY_ARCH_X86

// Pairs of products are summed in 16 bits for as many quads as cannot overflow.
struct PairDots {
  static constexpr bool kSigned = true, kHasNarrow = true;

  template <int kBits, int kQuads, int kTokens, class Codes, class Levels>
  static HWY_INLINE void add(Ints (&dots)[kTokens][2], const Codes& codes, const Levels& levels) {
    constexpr int kStep = std::min(kQuads, kBits == 8 ? 1 : 128 >> kBits);
    SKERRY_UNROLL for (int first = 0; first < kQuads; first += kStep) {
      Shorts pairs[kTokens][2];
      SKERRY_UNROLL for (int quad = first; quad < first + kStep; ++quad) {
        for_quad<kTokens>(quad, codes, levels, [&](int t, int half, Words w, Words x) SKERRY_LAMBDA {
          const Shorts products = kBits == 8 ? signed_products(w, x) : unsigned_products(w, x);
          pairs[t][half] = in_order(quad == first ? products : pairs[t][half] + products);
          if (quad + 1 < first + kStep) return;
          dots[t][half] = in_order(dots[t][half] + hn::WidenMulPairwiseAdd(di, pairs[t][half], hn::Set(di16, 1)));
        });
      }
    }
  }

  // Adds a group's dot times its scale. start(token) and the scales have 16 bits for each pair of a quad.
  template <int kQuads, int kTokens, class Codes, class Levels, class Start>
  static HWY_INLINE void add_narrow(Ints (&totals)[kTokens][2], const Codes& codes, const Levels& levels,
                                    const Start& start, const Ints (&scales)[2]) {
    Shorts pairs[kTokens][2];
    for_tile<kTokens>([&](int t, int half) SKERRY_LAMBDA { pairs[t][half] = hn::BitCast(di16, start(t)); });
    SKERRY_UNROLL for (int quad = 0; quad < kQuads; ++quad) {
      for_quad<kTokens>(quad, codes, levels, [&](int t, int half, Words w, Words x) SKERRY_LAMBDA {
        pairs[t][half] = in_order(pairs[t][half] + unsigned_products(w, x));
      });
    }
    for_tile<kTokens>([&](int t, int half) SKERRY_LAMBDA {
      totals[t][half] = totals[t][half] + hn::WidenMulPairwiseAdd(di, pairs[t][half], hn::BitCast(di16, scales[half]));
    });
  }

  static HWY_INLINE void add_int16(Ints& dots, Words w, Words x) {
    dots = in_order(dots + hn::WidenMulPairwiseAdd(di, hn::BitCast(di16, w), hn::BitCast(di16, x)));
  }

 private:
  static HWY_INLINE Shorts unsigned_products(Words codes, Words x) {
    return hn::SatWidenMulPairwiseAdd(di16, hn::BitCast(du8, codes), hn::BitCast(di8, x));
  }

  static HWY_INLINE Shorts signed_products(Words codes, Words x) {
    const auto bytes = hn::BitCast(di8, codes);
    return hn::SatWidenMulPairwiseAdd(di16, hn::BitCast(du8, hn::Abs(bytes)),
                                      hn::IfNegativeThenNegOrUndefIfZero(bytes, hn::BitCast(di8, x)));
  }

  // GCC would otherwise do all multiplications first, and spill them.
  template <class Vector>
  static HWY_INLINE Vector in_order(Vector v) {
    asm("" : "+x"(v.raw));
    return v;
  }
};

// AVX-512 VNNI, or AVX-VNNI beside AVX2.
struct VnniDots {
  static constexpr bool kSigned = false, kHasNarrow = false;

  template <int kBits, int kQuads, int kTokens, class Codes, class Levels>
  static HWY_INLINE void add(Ints (&dots)[kTokens][2], const Codes& codes, const Levels& levels) {
    SKERRY_UNROLL for (int quad = 0; quad < kQuads; ++quad) {
      for_quad<kTokens>(quad, codes, levels, [&](int t, int half, Words w, Words x) SKERRY_LAMBDA {
      // With the intrinsic, GCC copies each sum twice and runs out of registers.
#if HWY_TARGET == HWY_AVX3_DL
        asm("vpdpbusd %2, %1, %0" : "+v"(dots[t][half].raw) : "v"(w.raw), "v"(x.raw));
#else
        asm("%{vex%} vpdpbusd %2, %1, %0" : "+x"(dots[t][half].raw) : "x"(w.raw), "x"(x.raw));
#endif
      });
    }
  }

  static HWY_INLINE void add_int16(Ints& dots, Words w, Words x) {
#if HWY_TARGET == HWY_AVX3_DL
    asm("vpdpwssd %2, %1, %0" : "+v"(dots.raw) : "v"(w.raw), "v"(x.raw));
#else
    asm("%{vex%} vpdpwssd %2, %1, %0" : "+x"(dots.raw) : "x"(w.raw), "x"(x.raw));
#endif
  }
};

using TargetDots = std::conditional_t<HWY_TARGET == HWY_AVX3_DL, VnniDots, PairDots>;

#else

struct TargetDots {
  static constexpr bool kSigned = true, kHasNarrow = false;

  template <int kBits, int kQuads, int kTokens, class Codes, class Levels>
  static HWY_INLINE void add(Ints (&dots)[kTokens][2], const Codes& codes, const Levels& levels) {
    SKERRY_UNROLL for (int quad = 0; quad < kQuads; ++quad) {
      for_quad<kTokens>(quad, codes, levels, [&](int t, int half, Words w, Words x) SKERRY_LAMBDA {
        dots[t][half] = hn::SumOfMulQuadAccumulate(di, hn::BitCast(di8, w), hn::BitCast(di8, x), dots[t][half]);
      });
    }
  }
};

#endif

#if HWY_TARGET == HWY_NEON_WITHOUT_AES

struct NeonDots : TargetDots {
  template <int kBits, int kQuads, int kTokens, class Codes, class Levels>
  static HWY_INLINE void add(Ints (&dots)[kTokens][2], const Codes& codes, const Levels& levels) {
    SKERRY_UNROLL for (int quad = 0; quad < kQuads; quad += 2) {
      const Words first[] = {codes(quad, 0), codes(quad, 1)}, second[] = {codes(quad + 1, 0), codes(quad + 1, 1)};
      for_tile<kTokens>([&](int t, int half) SKERRY_LAMBDA {
        asm(".arch_extension dotprod\n"
            "sdot %0.4s, %1.16b, %3.4b[0]\n"
            "sdot %0.4s, %2.16b, %3.4b[1]"
            : "+&w"(dots[t][half].raw)
            : "w"(first[half].raw), "w"(second[half].raw), "w"(vld1_s8(levels(t) + 4 * quad)));
      });
    }
  }
};

// One instruction multiplies two tokens by two rows, over two quads.
struct MatrixDots : TargetDots {
  template <int kBits, int kQuads, int kTokens, class Codes, class Levels>
  static HWY_INLINE void add(Ints (&dots)[kTokens][2], const Codes& codes, const Levels& levels) {
    if constexpr (kTokens == 1) return NeonDots::add<kBits, kQuads>(dots, codes, levels);
    // The first two rows of both tokens, and their last two.
    Ints squares[kTokens + kTokens % 2][2];
    for_tile<kTokens + kTokens % 2>([&](int t, int half) SKERRY_LAMBDA { squares[t][half] = hn::Zero(di); });
    SKERRY_UNROLL for (int quad = 0; quad < kQuads; quad += 2) {
      const Words first[] = {codes(quad, 0), codes(quad, 1)}, second[] = {codes(quad + 1, 0), codes(quad + 1, 1)};
      for_tile<kTokens + kTokens % 2>([&](int t, int half) SKERRY_LAMBDA {
        const Words rows = t % 2 == 0 ? hn::InterleaveLower(du, first[half], second[half])
                                      : hn::InterleaveUpper(du, first[half], second[half]);
        const int8x16_t tokens =
            vcombine_s8(vld1_s8(levels(t & -2) + 4 * quad), vld1_s8(levels(std::min(t | 1, kTokens - 1)) + 4 * quad));
        asm(".arch_extension i8mm\n"
            "smmla %0.4s, %1.16b, %2.16b"
            : "+w"(squares[t][half].raw)
            : "w"(tokens), "w"(rows.raw));
      });
    }
    for_tile<kTokens>([&](int t, int half) SKERRY_LAMBDA {
      const Ints low = squares[t & -2][half], high = squares[t | 1][half];
      dots[t][half] =
          dots[t][half] + (t % 2 == 0 ? hn::ConcatLowerLower(di, high, low) : hn::ConcatUpperUpper(di, high, low));
    });
  }
};

#endif

}  // namespace skerry::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
