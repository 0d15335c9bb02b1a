#include "backends/cpu/kernels/kernels.h"

#include <map>
#include <vector>

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "backends/cpu/kernels/kernels.cpp"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

namespace skerry::cpu::HWY_NAMESPACE {

void add_elementwise(Kernels& kernels);
void add_generic(Kernels& kernels);
void add_index(Kernels& kernels);
void add_sums(Kernels& kernels);
void add_attention(Kernels& kernels);
void add_delta_net(Kernels& kernels);
void add_sampling(Kernels& kernels);

std::vector<MatmulVariant> matmul_variants();  // those that this processor runs, best first

static void gather_kernels(std::vector<Kernels>& all) {
  Kernels kernels{.name = HWY_TARGET == HWY_AVX3_DL            ? "avx512"
                          : HWY_TARGET == HWY_AVX2             ? "avx2"
                          : HWY_TARGET == HWY_SSE2             ? "sse2"
                          : HWY_TARGET == HWY_NEON_WITHOUT_AES ? "neon"
                                                               : "plain",
                  .lanes = HWY_LANES(float)};
  for (const auto add :
       {add_elementwise, add_generic, add_index, add_sums, add_attention, add_delta_net, add_sampling}) {
    add(kernels);
  }
  for (const auto& [name, matmul] : matmul_variants()) {
    all.push_back(kernels);
    all.back().matmul = matmul;
    if (name != nullptr) all.back().name = name;
  }
}

}  // namespace skerry::cpu::HWY_NAMESPACE

#if HWY_ONCE
namespace skerry::cpu {

std::span<const Kernels> supported_kernels() {
  static const std::vector<Kernels> supported = [] {
#define SKERRY_ENTRY(kTarget, Namespace) {kTarget, Namespace::gather_kernels},
    const std::map<int64_t, void (*)(std::vector<Kernels>&)> gatherers{HWY_VISIT_TARGETS(SKERRY_ENTRY)};
#undef SKERRY_ENTRY
    std::vector<Kernels> found;
    // Highway gives better targets lower bits.
    for (const auto& [target, gather] : gatherers) {
      if ((HWY_SUPPORTED_TARGETS & target) != 0) gather(found);
    }
    return found;
  }();
  return supported;
}

}  // namespace skerry::cpu
#endif
