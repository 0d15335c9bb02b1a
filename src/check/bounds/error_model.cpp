#include "check/bounds/error_model.h"

#include <cmath>

#include "base/overloaded.h"

namespace skerry::check {

double sum_spread(int64_t count) { return kF32Spread + 0x1p-24 * std::sqrt(count); }

void ErrorModel::follow(const Step& step, reference::Memory& values, reference::Memory& spreads) {
  const Tracked memory{values, spreads};
  const auto spreads_of = [&](const Operand& cache) -> std::vector<float>& {
    return cache_spreads_.try_emplace(cache.variable.get(), cache.shape.elements()).first->second;
  };
  std::visit(
      Overloaded{
          [&]<class Op>(const OpStep<Op>& s) { follow_generic(s, memory); },
          [&](const GetRowsStep& s) { follow_get_rows(s, memory); },
          [&](const MatmulStep& s) { follow_matmul(s, memory, rounding_); },
          [&](const ExpertsStep& s) { follow_experts(s, memory, rounding_); },
          [&](const AttentionStep& s) {
            follow_attention(s, memory, rounding_, spreads_of(s.keys), spreads_of(s.values));
          },
          [&](const BlockScoresStep& s) { follow_block_scores(s, memory, spreads_of(s.keys)); },
          [&](const DeltaNetStep& s) { follow_delta_net(s, memory, rounding_, states_[s.state.variable.get()]); },
          [](const SampleStep&) {},  // tokens are judged by could_draw
          [&](const auto&) { fail("{} has no error model", label(step)); },
      },
      step);
}

}  // namespace skerry::check
