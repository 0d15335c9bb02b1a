// The kernels of map and row ops. On x86, GCC interleaves independent chains of instructions only if it is asked to.
#if defined(__GNUC__) && !defined(__clang__) && !defined(SKERRY_SCHEDULED)
#define SKERRY_SCHEDULED
#pragma GCC optimize("schedule-insns", "sched-pressure")
#endif

#include <algorithm>
#include <utility>

#include "backends/cpu/kernels/kernels.h"
#include "portable/half.h"
#include "portable/softmaxes.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "backends/cpu/kernels/elementwise.cpp"
#include <hwy/foreach_target.h>

#include "backends/cpu/kernels/simd-inl.h"

HWY_BEFORE_NAMESPACE();
namespace skerry::cpu::HWY_NAMESPACE {
namespace {

// Vectors that are worked on together. The compiler interleaves their instructions, since the long chains of a function
// such as exp would otherwise leave the processor waiting.
constexpr int kTogether = kLanes >= 16 ? 4 : 1, kStride = kTogether * kLanes;

// `count` is a multiple of the stride, so that each op is compiled only once.
template <class Op, size_t... kInput>
HWY_FLATTEN HWY_NOINLINE void map_with(Op op, const float* const* inputs, int64_t count, float* out,
                                       std::index_sequence<kInput...>) {
  constexpr int kAhead = 512;
  const float* const in[] = {inputs[kInput]...};
  for (int64_t i = 0; i < count; i += kStride) {
    Floats results[kTogether];
    SKERRY_UNROLL for (int j = 0; j < kTogether; ++j) {
      __builtin_prefetch(in[0] + i + j * kLanes + kAhead);
      __builtin_prefetch(out + i + j * kLanes + kAhead, 1);
      results[j] = op(Simd(hn::LoadU(df, in[kInput] + i + j * kLanes))...).v;
    }
    SKERRY_UNROLL for (int j = 0; j < kTogether; ++j) hn::StoreU(results[j], df, out + i + j * kLanes);
  }
}

HWY_NOINLINE void map_vectors(const MapOp& any, const float* const* inputs, int64_t count, float* out) {
  visit_op(any, [&](auto op, auto each_input) { map_with(op, inputs, count, out, each_input); });
}

void map(const MapOp& op, const float* const* inputs, int64_t count, float* out) {
  const int64_t whole = count / kStride * kStride;
  map_vectors(op, inputs, whole, out);
  if (whole == count) return;
  HWY_ALIGN float tails[portable::kMaxInputs][kStride];
  const float* padded[portable::kMaxInputs];
  for (int i = 0; i < input_count(op); ++i) {
    std::fill_n(tails[i], kStride, 0.0f);
    std::copy(inputs[i] + whole, inputs[i] + count, tails[i]);
    padded[i] = tails[i];
  }
  map_vectors(op, padded, kStride, tails[0]);
  std::copy_n(tails[0], count - whole, out + whole);
}

// Vectors of terms, folded into one. Max may lose a NaN, which is noted apart since that keeps the chain short.
struct Folder {
  HWY_INLINE explicit Folder(portable::Fold fold)
      : sums(fold == portable::Fold::sum), identity(hn::Set(df, sums ? 0.0f : -kInfinity)), nans(hn::MaskFalse(df)) {}

  HWY_INLINE Floats combine(Floats a, Floats b) const { return sums ? a + b : hn::Max(a, b); }

  HWY_INLINE void add(Floats& folded, Floats terms) {
    if (!sums) nans = hn::Or(nans, hn::IsNaN(terms));
    folded = combine(folded, terms);
  }

  HWY_INLINE Floats of_lanes(Floats lanes) const {
    return sums ? hn::SumOfLanes(df, lanes) : hn::AllFalse(df, nans) ? hn::MaxOfLanes(df, lanes) : hn::NaN(df);
  }

  bool sums;
  Floats identity;
  hn::Mask<hn::ScalableTag<float>> nans;
};

// Memory would stand idle through all passes but the first, so the later ones fetch what lies `ahead` of the row.
template <int kVarying, class Op, size_t... kInput>
HWY_FLATTEN HWY_NOINLINE void map_row_with(Op op, const float* const* inputs, int64_t count, int64_t ahead,
                                           const RowPass* only, float* out) {
  constexpr int64_t kStretch = 64 * kStride;  // summed apart, so that a long row does not drift
  const Simd length(static_cast<float>(only != nullptr ? only->columns : count));
  const int64_t whole = count / kStride * kStride;
  const float* const in[] = {inputs[kInput]...};
  const Simd fixed[] = {Simd(kInput >= kVarying && count > 0 ? *in[kInput] : 0.0f)...};
  const auto at = [&](size_t input, int64_t i)
                      HWY_ATTR { return input < kVarying ? Simd(hn::LoadU(df, in[input] + i)) : fixed[input]; };
  const auto tail = [&](size_t input, int64_t i) HWY_ATTR {
    return input < kVarying ? Simd(hn::LoadN(df, in[input] + i, count - i)) : fixed[input];
  };

  // A softmax leaves its last terms in the output, and then has only to scale them.
  constexpr bool kIsSoftmax = portable::kIsSoftmax<Op>;
  const bool keeps_terms = kIsSoftmax && only == nullptr;
  portable::Folds<Simd> folds;
  SKERRY_UNROLL for (int pass = 0; pass < Op::kPasses; ++pass) {
    if (only != nullptr && pass < only->index) {
      folds.of[pass] = Simd(only->folds.of[pass]);
      continue;
    }
    Folder fold(Op::fold(pass));
    Floats all = fold.identity;
    for (int64_t i = whole; i < count; i += kLanes) {
      const Floats terms = op.term(pass, folds, length, tail(kInput, i)...).v;
      if (keeps_terms && pass == 1) hn::StoreN(terms, df, out + i, count - i);
      fold.add(all, hn::IfThenElse(hn::FirstN(df, count - i), terms, fold.identity));
    }
    for (int64_t start = 0; start < whole; start += kStretch) {
      Floats stretches[kTogether];
      SKERRY_UNROLL for (Floats& stretch : stretches) stretch = fold.identity;
      for (int64_t i = start; i < std::min(whole, start + kStretch); i += kStride) {
        Floats terms[kTogether];
        SKERRY_UNROLL for (int j = 0; j < kTogether; ++j) {
          if (pass > 0 || (only != nullptr && !kIsSoftmax)) __builtin_prefetch(in[0] + ahead + i + j * kLanes, 0, 2);
          if (keeps_terms && pass == 0) __builtin_prefetch(out + i + j * kLanes, 1, 2);
          terms[j] = op.term(pass, folds, length, at(kInput, i + j * kLanes)...).v;
          fold.add(stretches[j], terms[j]);
        }
        SKERRY_UNROLL for (int j = 0; j < kTogether; ++j) {
          if (keeps_terms && pass == 1) hn::StoreU(terms[j], df, out + i + j * kLanes);
        }
      }
      SKERRY_UNROLL for (int half = kTogether / 2; half > 0; half /= 2) {
        SKERRY_UNROLL for (int j = 0; j < half; ++j) stretches[j] = fold.combine(stretches[j], stretches[j + half]);
      }
      all = fold.combine(all, stretches[0]);
    }
    folds.of[pass].v = fold.of_lanes(all);
    if (only != nullptr) {
      *out++ = hn::GetLane(folds.of[pass].v);
      if (!kIsSoftmax || pass == 1) return;
    }
  }
  if constexpr (kIsSoftmax) {
    if (keeps_terms) {
      for (int64_t i = 0; i < whole; i += kStride) {
        Floats results[kTogether];
        SKERRY_UNROLL for (int j = 0; j < kTogether; ++j) {
          const Simd term(hn::LoadU(df, out + i + j * kLanes));
          results[j] = portable::finish_term(term, folds, at(kInput, i + j * kLanes)...).v;
        }
        SKERRY_UNROLL for (int j = 0; j < kTogether; ++j) hn::StoreU(results[j], df, out + i + j * kLanes);
      }
      for (int64_t i = whole; i < count; i += kLanes) {
        const Simd term(hn::LoadN(df, out + i, count - i));
        hn::StoreN(portable::finish_term(term, folds, tail(kInput, i)...).v, df, out + i, count - i);
      }
      return;
    }
  }
  if constexpr (Op::kReduces) {
    *out = hn::GetLane(op.finish(folds, length).v);
  } else {
    const bool streams = only != nullptr && only->streams && hn::IsAligned(df, out);
    for (int64_t i = 0; i < whole; i += kStride) {
      Floats results[kTogether];
      SKERRY_UNROLL for (int j = 0; j < kTogether; ++j) {
        if (Op::kPasses == 1 || only != nullptr) __builtin_prefetch(in[0] + ahead + i + j * kLanes, 0, 2);
        if (only != nullptr && !streams) __builtin_prefetch(out + ahead + i + j * kLanes, 1, 2);
        results[j] = op.finish(folds, length, at(kInput, i + j * kLanes)...).v;
      }
      SKERRY_UNROLL for (int j = 0; j < kTogether; ++j) {
        float* to = out + i + j * kLanes;
        streams ? hn::Stream(results[j], df, to) : hn::StoreU(results[j], df, to);
      }
    }
    for (int64_t i = whole; i < count; i += kLanes) {
      hn::StoreN(op.finish(folds, length, tail(kInput, i)...).v, df, out + i, count - i);
    }
  }
}

void map_any_row(const RowOp& any, const float* const* inputs, int varying, int64_t count, int64_t ahead,
                 const RowPass* only, float* out) {
  visit_op(any, [&]<class Op, size_t... kInput>(Op op, std::index_sequence<kInput...>) {
    constexpr std::array kKernels{map_row_with<kInput + 1, Op, kInput...>...};
    kKernels[varying - 1](op, inputs, count, ahead, only, out);
  });
}

void map_row(const RowOp& op, const float* const* inputs, int64_t count, float* out) {
  map_any_row(op, inputs, input_count(op), count, 0, nullptr, out);
}

void map_next_row(const RowOp& op, const float* const* inputs, int varying, int64_t count, const RowPass* only,
                  float* out) {
  constexpr int64_t kLeastAhead = 1024, kMostAhead = 32768;  // past memory's latency, and within the second cache
  const bool streams = (only != nullptr && only->finishes) || count > kMostAhead;
  map_any_row(op, inputs, varying, count, streams ? kLeastAhead : std::max(count, kLeastAhead), only, out);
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
  kernels.map_next_row = map_next_row;
  kernels.rotate = rotate;
}

}  // namespace skerry::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();
