// Gives each format its scheme, once for every way that the target has to make dots.
#include <type_traits>
#include <vector>

#include "backends/cpu/features.h"
#include "backends/cpu/kernels/product.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "backends/cpu/kernels/matmul.cpp"
#include <hwy/foreach_target.h>

#include "backends/cpu/kernels/float_scheme-inl.h"
#include "backends/cpu/kernels/int16_scheme-inl.h"
#include "backends/cpu/kernels/long_block_scheme-inl.h"
#include "backends/cpu/kernels/product_loops-inl.h"
#include "backends/cpu/kernels/short_block_scheme-inl.h"
#include "backends/cpu/kernels/ternary_scheme-inl.h"

HWY_BEFORE_NAMESPACE();
namespace skerry::cpu::HWY_NAMESPACE {
namespace {

template <class Form, class Scheme>
MatmulKernel kernel_of() {
  using L = Loops<Form, Scheme>;
  return {Scheme::kColumns, sizeof(typename Scheme::Record), L::encode, L::multiply};
}

// Dots of 16 bits beat f32, and bytes too where those have no dot and their codes fill them.
template <class Form, class Dots>
constexpr bool gains_from_int16() {
  if constexpr (HWY_TARGET != HWY_AVX3_DL && HWY_TARGET != HWY_AVX2) {
    return false;
  } else if constexpr (Form::kQuantised) {
    return Dots::kHasNarrow && Form::Levels::kRaisedBits == 8;
  } else {
    return sizeof(typename Form::Block) == 2;
  }
}

template <class Dots>
MatmulKernel matmul(Type type, int64_t tokens) {
  return visit_kept_form(type, [=]<class Form>(Form) {
    if constexpr (gains_from_int16<Form, Dots>()) {
      constexpr int64_t kFewestTokens = 64;  // that repay the rounding of the weights
      if (tokens >= kFewestTokens) return kernel_of<Form, Int16Scheme<Form, Dots>>();
    }
    if constexpr (!Form::kQuantised) {
      return kernel_of<Form, FloatScheme<Form>>();
    } else if constexpr (std::is_same_v<Form, Ternary>) {
      return kernel_of<Form, TernaryScheme<Dots>>();
    } else if constexpr (QuantisedChunk<Form, Dots>::kBlocks == 1) {
      return kernel_of<Form, LongBlockScheme<Form, Dots>>();
    } else {
      return kernel_of<Form, ShortBlockScheme<Form, Dots>>();
    }
  });
}

}  // namespace

std::vector<MatmulVariant> matmul_variants() {
  std::vector<MatmulVariant> variants;
#if HWY_TARGET == HWY_AVX2
  if (has_avx_vnni()) variants.push_back({"avx_vnni", matmul<VnniDots>});
#elif HWY_TARGET == HWY_NEON_WITHOUT_AES
  if (has_neon_dot() && has_i8mm()) variants.push_back({"neon_i8mm", matmul<MatrixDots>});
  if (has_neon_dot()) variants.push_back({"neon_dot", matmul<NeonDots>});
#endif
  variants.push_back({nullptr, matmul<TargetDots>});
  return variants;
}

}  // namespace skerry::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();
