#include <algorithm>
#include <utility>

#include "backends/cpu/kernels/kernels.h"
#include "portable/half.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "backends/cpu/kernels/elementwise.cpp"
#include <hwy/foreach_target.h>

#include "backends/cpu/kernels/simd-inl.h"

HWY_BEFORE_NAMESPACE();
namespace skerry::cpu::HWY_NAMESPACE {
namespace {

// `count` is a multiple of the lanes, so that each op is compiled only once.
template <class Op, size_t... kInput>
HWY_FLATTEN HWY_NOINLINE void map_with(Op op, const float* const* inputs, int64_t count, float* out,
                                       std::index_sequence<kInput...>) {
  const float* const in[] = {inputs[kInput]...};
  for (int64_t i = 0; i < count; i += kLanes) hn::StoreU(op(Simd(hn::LoadU(df, in[kInput] + i))...).v, df, out + i);
}

HWY_NOINLINE void map_vectors(const MapOp& any, const float* const* inputs, int64_t count, float* out) {
  visit_op(any, [&](auto op, auto each_input) { map_with(op, inputs, count, out, each_input); });
}

void map(const MapOp& op, const float* const* inputs, int64_t count, float* out) {
  const int64_t whole = count / kLanes * kLanes;
  map_vectors(op, inputs, whole, out);
  if (whole == count) return;
  HWY_ALIGN float tails[portable::kMaxInputs][kLanes];
  const float* padded[portable::kMaxInputs];
  for (int i = 0; i < input_count(op); ++i) {
    hn::Store(hn::LoadN(df, inputs[i] + whole, count - whole), df, tails[i]);
    padded[i] = tails[i];
  }
  map_vectors(op, padded, kLanes, tails[0]);
  hn::StoreN(hn::Load(df, tails[0]), df, out + whole, count - whole);
}

HWY_INLINE Floats combine(portable::Fold fold, Floats a, Floats b) {
  return fold == portable::Fold::sum ? a + b : hn::IfThenElse(hn::Or(b > a, hn::IsNaN(b)), b, a);
}

HWY_INLINE Floats combine_lanes(portable::Fold fold, Floats lanes) {
  const bool sums = fold == portable::Fold::sum || !hn::AllFalse(df, hn::IsNaN(lanes));  // a sum passes NaN on
  return sums ? hn::SumOfLanes(df, lanes) : hn::MaxOfLanes(df, lanes);
}

template <class Op, size_t... kInput>
HWY_FLATTEN void map_row_with(Op op, const float* const* inputs, int64_t count, float* out,
                              std::index_sequence<kInput...>) {
  constexpr int64_t kStretch = 64 * kLanes;  // summed apart, so that a long row does not drift
  const Simd length(static_cast<float>(count));
  const int64_t whole = count / kLanes * kLanes;
  const float* const in[] = {inputs[kInput]...};
  const Simd tails[] = {Simd(hn::LoadN(df, in[kInput] + whole, count - whole))...};
  portable::Folds<Simd> folds;
  SKERRY_UNROLL for (int pass = 0; pass < Op::kPasses; ++pass) {
    const portable::Fold fold = Op::fold(pass);
    const Floats identity = hn::Set(df, fold == portable::Fold::sum ? 0.0f : -kInfinity);
    Floats all =
        hn::IfThenElse(hn::FirstN(df, count - whole), op.term(pass, folds, length, tails[kInput]...).v, identity);
    for (int64_t start = 0; start < whole; start += kStretch) {
      Floats stretch = identity;
      for (int64_t i = start; i < std::min(whole, start + kStretch); i += kLanes) {
        stretch = combine(fold, stretch, op.term(pass, folds, length, Simd(hn::LoadU(df, in[kInput] + i))...).v);
      }
      all = combine(fold, all, stretch);
    }
    folds.of[pass].v = combine_lanes(fold, all);
  }
  if constexpr (Op::kReduces) {
    *out = hn::GetLane(op.finish(folds, length).v);
  } else {
    for (int64_t i = 0; i < whole; i += kLanes) {
      hn::StoreU(op.finish(folds, length, Simd(hn::LoadU(df, in[kInput] + i))...).v, df, out + i);
    }
    if (whole < count) hn::StoreN(op.finish(folds, length, tails[kInput]...).v, df, out + whole, count - whole);
  }
}

void map_row(const RowOp& any, const float* const* inputs, int64_t count, float* out) {
  visit_op(any, [&](auto op, auto each_input) { map_row_with(op, inputs, count, out, each_input); });
}

// Turns the pairs (first[i * kStep], second[i * kStep]). The compiler vectorises it.
template <int kStep>
void rotate_pairs(const float* HWY_RESTRICT table, int pairs, float* first, int second_offset) {
  float* second = first + second_offset;
  for (int i = 0; i < pairs; ++i) {
    const float a = first[i * kStep], b = second[i * kStep], cosine = table[2 * i], sine = table[2 * i + 1];
    first[i * kStep] = a * cosine - b * sine;
    second[i * kStep] = b * cosine + a * sine;
  }
}

void rotate(portable::Rope rope, const float* table, int pairs, float* head) {
  if (rope.split_halves != 0) {
    rotate_pairs<1>(table, pairs, head, pairs);
  } else {
    rotate_pairs<2>(table, pairs, head, 1);
  }
}

}  // namespace

void add_elementwise(Kernels& kernels) {
  kernels.map = map;
  kernels.map_row = map_row;
  kernels.rotate = rotate;
}

}  // namespace skerry::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();
