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

// Highway's Exp holds only below 104, and turns NaN into 0.
HWY_INLINE Floats exponential(Floats x) {
  return hn::IfThenElse(x < hn::Set(df, 100.0f), hn::Exp(df, x), x + hn::Set(df, kInfinity));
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

// For functions whose vector forms hold only in a narrow range.
inline Simd each_lane(const Simd& x, float (*function)(float)) {
  float lanes[kLanes];
  hn::StoreU(x.v, df, lanes);
  for (float& lane : lanes) lane = function(lane);
  return Simd(hn::LoadU(df, lanes));
}

inline Simd exp(const Simd& x) { return Simd(exponential(x.v)); }
inline Simd sqrt(const Simd& x) { return Simd(hn::Sqrt(x.v)); }
inline Simd tanh(const Simd& x) { return select(x != x, x, Simd(hn::Tanh(df, x.v))); }
inline Simd sin(const Simd& x) { return each_lane(x, sinf); }
inline Simd cos(const Simd& x) { return each_lane(x, cosf); }

}  // namespace skerry::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
