// Vector types and helpers that all kernels share. Like each -inl.h, it is included once for each target.
// Structs that hold vectors spell out their constructors, since Clang compiles implicit ones for the baseline.
#if defined(SKERRY_CPU_SIMD_INL) == defined(HWY_TARGET_TOGGLE)
#ifdef SKERRY_CPU_SIMD_INL
#undef SKERRY_CPU_SIMD_INL
#else
#define SKERRY_CPU_SIMD_INL
#endif

#include <hwy/contrib/math/math-inl.h>
#include <hwy/highway.h>

#include <cmath>
#include <limits>

// Arrays of vectors stay in registers only if every loop over them is unrolled.
#define SKERRY_UNROLL _Pragma("GCC unroll 32")

HWY_BEFORE_NAMESPACE();
namespace skerry::cpu::HWY_NAMESPACE {

namespace hn = hwy::HWY_NAMESPACE;

inline constexpr hn::ScalableTag<float> df;
inline constexpr hn::ScalableTag<int32_t> di;
inline constexpr hn::ScalableTag<uint32_t> du;
using Floats = hn::Vec<hn::ScalableTag<float>>;
using Ints = hn::Vec<hn::ScalableTag<int32_t>>;
using Words = hn::Vec<hn::ScalableTag<uint32_t>>;

inline constexpr int kLanes = HWY_LANES(float);
inline constexpr int kCacheLine = 64;
inline constexpr float kInfinity = std::numeric_limits<float>::infinity();

// Where there is no instruction for it, Highway's conversion of f16 loses infinity and NaN.
inline constexpr bool kConvertsF16 = HWY_TARGET != HWY_SSE2 && HWY_TARGET != HWY_EMU128;

HWY_INLINE Floats load_f16(const uint16_t* bits) {
  const auto halves = hn::LoadU(hn::Rebind<uint16_t, decltype(df)>(), bits);
  const Floats value = hn::PromoteTo(df, hn::BitCast(hn::Rebind<hwy::float16_t, decltype(df)>(), halves));
  if constexpr (kConvertsF16) return value;
  return hn::IfThenElse(hn::Abs(value) > hn::Set(df, 65504.0f), hn::Or(value, hn::Set(df, kInfinity)), value);
}

// Of x, with the terms from the highest power down.
template <size_t kCount>
HWY_INLINE Floats polynomial(Floats x, const float (&terms)[kCount]) {
  Floats sum = hn::Set(df, terms[0]);
  SKERRY_UNROLL for (size_t i = 1; i < kCount; ++i) sum = hn::MulAdd(sum, x, hn::Set(df, terms[i]));
  return sum;
}

// e^x = 2^power * (1 + rest * factor), for x up to a few hundred either way. The polynomial is a minimax fit, within
// 2e-8.
struct SplitExponential {
  HWY_INLINE explicit SplitExponential(Floats x)
      : rounded(hn::MulAdd(x, hn::Set(df, 1.44269504f), hn::Set(df, 0x1.8p23f))),
        power(rounded - hn::Set(df, 0x1.8p23f)),
        rest(hn::MulAdd(power, hn::Set(df, 2.12194440e-4f), hn::MulAdd(power, hn::Set(df, -0.693359375f), x))),
        factor(polynomial(rest, {0.00138825085f, 0.00836658012f, 0.0416672006f, 0.166665435f, 0.49999997f, 1.0f})) {}

  Floats rounded;  // whose low bits are the power
  Floats power, rest, factor;
};

HWY_INLINE Floats exponential(Floats x) {
  if constexpr (HWY_TARGET == HWY_AVX3_DL) {
    // Here one instruction scales by any power of two, and Min passes on a NaN in its second argument.
    const SplitExponential e(hn::Min(hn::Set(df, 100.0f), x));
    const Floats value = hn::MulByFloorPow2(hn::MulAdd(e.rest, e.factor, hn::Set(df, 1.0f)), e.power);
    return hn::IfThenZeroElse(x < hn::Set(df, -104.0f), value);
  } else {
    // Highway's Exp holds only below 104, and turns NaN into 0.
    return hn::IfThenElse(x < hn::Set(df, 100.0f), hn::Exp(df, x), x + hn::Set(df, kInfinity));
  }
}

// The value type that portable ops get. They are compiled for the baseline, where nothing of this target can be
// forced inline, so these functions are plain inline and the kernels that call ops are HWY_FLATTEN.
struct Simd {
  Simd() : v(hn::Zero(df)) {}
  explicit Simd(float value) : v(hn::Set(df, value)) {}
  explicit Simd(Floats vector) : v(vector) {}
  Floats v;
};

struct SimdCondition {
  hn::Mask<hn::ScalableTag<float>> mask;
};

#define SKERRY_OPERATOR(Result, op) \
  inline Result operator op(const Simd& a, const Simd& b) { return Result{a.v op b.v}; }
SKERRY_OPERATOR(Simd, +)
SKERRY_OPERATOR(Simd, -)
SKERRY_OPERATOR(Simd, *)
SKERRY_OPERATOR(Simd, /)
SKERRY_OPERATOR(SimdCondition, <)
SKERRY_OPERATOR(SimdCondition, <=)
SKERRY_OPERATOR(SimdCondition, >)
SKERRY_OPERATOR(SimdCondition, >=)
SKERRY_OPERATOR(SimdCondition, ==)
#undef SKERRY_OPERATOR

inline SimdCondition operator!=(const Simd& a, const Simd& b) { return {hn::Not(a.v == b.v)}; }
inline Simd operator-(const Simd& x) { return Simd(hn::Neg(x.v)); }

inline Simd select(const SimdCondition& condition, const Simd& if_true, const Simd& if_false) {
  return Simd(hn::IfThenElse(condition.mask, if_true.v, if_false.v));
}

// The vector forms of sine and cosine hold only for moderate angles, and the C library takes the others.
inline Simd periodic(const Simd& x, Floats moderate, float (*function)(float)) {
  const auto holds = hn::Abs(x.v) < hn::Set(df, 8192.0f);
  if (hn::AllTrue(df, holds)) return Simd(moderate);
  float lanes[kLanes];
  hn::StoreU(x.v, df, lanes);
  for (float& lane : lanes) lane = function(lane);
  return Simd(hn::IfThenElse(holds, moderate, hn::LoadU(df, lanes)));
}

inline Simd exp(const Simd& x) { return Simd(exponential(x.v)); }
inline Simd sqrt(const Simd& x) { return Simd(hn::Sqrt(x.v)); }
inline Simd sin(const Simd& x) { return select(x == Simd(), x, periodic(x, hn::Sin(df, x.v), sinf)); }
inline Simd cos(const Simd& x) { return periodic(x, hn::Cos(df, x.v), cosf); }
inline Simd fabs(const Simd& x) { return Simd(hn::Abs(x.v)); }
inline Simd floor(const Simd& x) { return Simd(hn::CopySign(hn::Floor(x.v), x.v)); }
inline Simd ceil(const Simd& x) { return Simd(hn::CopySign(hn::Ceil(x.v), x.v)); }
inline Simd trunc(const Simd& x) { return Simd(hn::CopySign(hn::Trunc(x.v), x.v)); }
inline Simd rint(const Simd& x) { return Simd(hn::CopySign(hn::Round(x.v), x.v)); }

// Highway's logarithms take only finite arguments within their domains. `edge` is where the domain ends.
inline Simd logarithm(const Simd& x, float edge, Floats inside) {
  const Simd outside = select(x == Simd(edge), Simd(-kInfinity), select(x < Simd(edge), Simd(NAN), x));
  return Simd(hn::IfThenElse(hn::And(x.v > hn::Set(df, edge), x.v < hn::Set(df, kInfinity)), inside, outside.v));
}

inline Simd log(const Simd& x) { return logarithm(x, 0, hn::Log(df, x.v)); }

// 1 + x = 2^power * (1 + rest), where rest keeps the digits that the sum loses. The fit is within 3e-8.
inline Simd log1p(const Simd& x) {
  const Floats one = hn::Set(df, 1.0f);
  const Ints power = hn::ShiftRight<23>(hn::BitCast(di, x.v + one) - hn::BitCast(di, hn::Set(df, 0.70710678f)));
  const Floats fourfold =
      hn::BitCast(df, hn::ShiftLeft<23>(hn::Set(di, 129) - power));  // 4 / 2^power is never subnormal
  const Floats rest = hn::MulAdd(x.v * fourfold, hn::Set(df, 0.25f), hn::MulSub(fourfold, hn::Set(df, 0.25f), one));
  const Floats factor = polynomial(rest, {0.0873484835f, -0.143075302f, 0.149179757f, -0.16570507f, 0.199620724f,
                                          -0.250017554f, 0.333339512f, -0.499999911f, 1.0f});
  return logarithm(x, -1, hn::MulAdd(hn::ConvertTo(df, power), hn::Set(df, 0.69314718f), rest * factor));
}

// (e^2x - 1) / (e^2x + 1), which is 1 in f32 from 10 on.
inline Simd tanh(const Simd& x) {
  const Floats size = select(fabs(x) > Simd(10.0f), Simd(10.0f), fabs(x)).v, one = hn::Set(df, 1.0f);
  const SplitExponential e(size + size);
  const Floats scale = hn::BitCast(df, hn::ShiftLeft<23>(hn::BitCast(di, e.rounded)) + hn::BitCast(di, one));
  const Floats less_one = hn::MulAdd(e.rest * scale, e.factor, scale - one);
  return Simd(hn::CopySignToAbs(less_one / (less_one + hn::Set(df, 2.0f)), x.v));
}

inline Simd expm1(const Simd& x) {
  return select(x < Simd(100.0f), Simd(hn::CopySign(hn::Expm1(df, x.v), x.v)), x + Simd(kInfinity));
}

// erfc(z) = t exp(p(t) - z^2) with t = 2 / (2 + z). The polynomial is a least-squares fit, within 6e-8 up to z = 11.
inline Simd erfc(const Simd& x) {
  constexpr float kTerms[] = {0.154171838f,  -0.0372109455f, -0.262130211f, 0.109985505f, 0.27911f,
                              -0.157727168f, -0.375048263f,  0.189367558f,  1.34528526f,  -0.671794066f};
  const Simd t = Simd(2.0f) / (Simd(2.0f) + fabs(x));
  const Simd p(polynomial(t.v - hn::Set(df, 0.5f), kTerms));
  const Simd tail = t * exp(p - x * x);
  return select(x < Simd(0.0f), Simd(2.0f) - tail, tail);
}

}  // namespace skerry::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
