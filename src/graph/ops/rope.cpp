// Rotary positions.
#include <algorithm>
#include <cmath>
#include <numbers>

#include "graph/checks.h"
#include "graph/node.h"

namespace skerry {

std::vector<float> rope_frequencies(int64_t pairs, float base) {
  check_sizes("rope_frequencies", {pairs});
  require(base > 0, "rope_frequencies: the base must be positive, got {}", base);
  std::vector<float> frequencies(pairs);
  // In f32, as in training: a far position magnifies a frequency's last bit.
  for (int64_t i = 0; i < pairs; ++i) frequencies[i] = 1 / std::pow(base, static_cast<float>(i) / pairs);
  return frequencies;
}

void Yarn::stretch(std::span<float> frequencies, float base) const {
  require(base > 1 && factor > 0 && original_context > 0 && beta_fast > 0 && beta_slow > 0,
          "YaRN: the base must be above 1 and the settings positive, got {} with {}, {}, {} and {}", base, factor,
          original_context, beta_fast, beta_slow);
  const double pairs = frequencies.size();
  const auto pair_that_turns = [&](double times) {
    return pairs * std::log(original_context / (times * 2 * std::numbers::pi)) / std::log(double{base});
  };
  const double first = std::max(std::floor(pair_that_turns(beta_fast)), 0.0);
  const double last = std::min(std::ceil(pair_that_turns(beta_slow)), 2 * pairs - 1);
  for (size_t i = 0; i < frequencies.size(); ++i) {
    const double slowed = std::clamp((i - first) / std::max(last - first, 1e-3), 0.0, 1.0);
    frequencies[i] *= 1 - slowed + slowed / factor;
  }
}

float Yarn::magnitude() const { return factor > 1 ? 1 + 0.1f * std::log(factor) : 1; }

Tensor rope_table(const Tensor& positions, const Tensor& frequencies, float magnitude) {
  return index(portable::RopeTable{magnitude}, {positions, frequencies});
}

Tensor sectioned_rope_table(const Tensor& positions, const Tensor& frequencies, const RopeSections& sections,
                            float magnitude) {
  require(!sections.sizes.empty() && sections.sizes.size() <= portable::RopeTable::kMaxSections,
          "rope_table: there must be 1 to {} sections, got {}", portable::RopeTable::kMaxSections,
          sections.sizes.size());
  portable::RopeTable table{magnitude, static_cast<int32_t>(sections.sizes.size()), {}, sections.interleaved ? 1 : 0};
  std::ranges::copy(sections.sizes, table.sizes);
  return index(table, {positions, frequencies});
}

Tensor vision_rope_table(const Tensor& positions, const Tensor& frequencies) {
  check_tensor("rope_table", "frequencies", frequencies, Type::F32, {kAnySize});
  const auto half = static_cast<int32_t>(frequencies.shape()[0]);
  return sectioned_rope_table(positions, repeat(frequencies, {2}), {{half, half}});
}

Tensor rope(const Tensor& x, const Tensor& table, RopePairs pairs) {
  return index(portable::Rope{pairs == RopePairs::split_halves ? 1 : 0}, {x, table});
}

}  // namespace skerry
