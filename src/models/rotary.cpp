#include "models/rotary.h"

#include <algorithm>
#include <cmath>
#include <numbers>

namespace skerry {
namespace {

float scaling_factor(const ModelReader& reader) {
  for (const char* key : {"rope.scaling.factor", "rope.scale_linear"}) {
    if (reader.find<double>(key).value_or(0) != 0) return reader.positive(key);
  }
  return 1;
}

Yarn read_yarn(const ModelReader& reader, float base, float factor) {
  require(base > 1, "{} should be above 1 for YaRN, but is {}", reader.full_key("rope.freq_base"), base);
  return {factor, reader.size("rope.scaling.original_context_length", reader.context()),
          reader.positive("rope.scaling.yarn_beta_fast", 32), reader.positive("rope.scaling.yarn_beta_slow", 1)};
}

float yarn_magnitude(const ModelReader& reader, const Yarn& yarn) {
  for (const auto& [key, usual] :
       {std::pair{"rope.scaling.yarn_log_multiplier", 0.0}, std::pair{"rope.scaling.yarn_ext_factor", 1.0}}) {
    require(reader.find<double>(key).value_or(usual) == usual, "{} is not supported", reader.full_key(key));
  }
  return reader.positive("rope.scaling.yarn_attn_factor", yarn.magnitude());
}

// The blend is linear in the logarithm of how often a pair turns within the original context.
void stretch_exactly(const Yarn& yarn, std::span<float> frequencies) {
  const double most_turns = yarn.original_context / (2 * std::numbers::pi);
  const double fast = std::min<double>(yarn.beta_fast, most_turns);
  const double span = std::max(std::log(fast / yarn.beta_slow), 1e-6);
  for (float& frequency : frequencies) {
    const double slowed = std::clamp(std::log(fast / (most_turns * frequency)) / span, 0.0, 1.0);
    frequency *= 1 - slowed + slowed / yarn.factor;
  }
}

void divide_by_factors(ModelReader& reader, std::span<float> frequencies) {
  if (!reader.has("rope_freqs.weight")) return;
  const std::vector<float> divisors = reader.values("rope_freqs.weight", std::ssize(frequencies));
  for (size_t i = 0; i < divisors.size(); ++i) {
    require(divisors[i] > 0, "the tensor rope_freqs.weight should be positive, but holds {}", divisors[i]);
    frequencies[i] /= divisors[i];
  }
}

// Gives the magnitude that goes with the scaling.
float apply_scaling(const ModelReader& reader, const RotaryOptions& options, float base, std::span<float> frequencies) {
  const std::string scaling = reader.find<std::string>("rope.scaling.type").value_or("linear");
  const float factor = scaling_factor(reader), magnitude = reader.positive("rope.scaling.attn_factor", 1);
  if (scaling == "yarn") {
    const Yarn yarn = read_yarn(reader, base, factor);
    const bool truncates = reader.find<bool>("rope.scaling.yarn_truncate").value_or(!options.exact_yarn);
    truncates ? yarn.stretch(frequencies, base) : stretch_exactly(yarn, frequencies);
    return magnitude * yarn_magnitude(reader, yarn);
  }
  require(scaling == "none" || scaling == "linear", "{} should be none, linear or yarn, but is '{}'",
          reader.full_key("rope.scaling.type"), scaling);
  if (scaling == "linear") {
    for (float& frequency : frequencies) frequency /= factor;
  }
  return magnitude;
}

}  // namespace

Rotary::Rotary(ModelReader& reader, int64_t head_size, const RotaryOptions& options) : magnitude_(1) {
  const std::string suffix = options.windowed ? "_swa" : "", count_key = "rope.dimension_count" + suffix;
  const int64_t rotated = reader.size(count_key, head_size);
  require(rotated % 2 == 0 && rotated <= head_size, "{} should be even and at most the head size of {}, but is {}",
          reader.full_key(count_key), head_size, rotated);
  const float base = reader.positive("rope.freq_base" + suffix, 10000);
  std::vector<float> frequencies = rope_frequencies(rotated / 2, base);
  if (!options.windowed) {
    divide_by_factors(reader, frequencies);
    magnitude_ = apply_scaling(reader, options, base, frequencies);
  }
  frequencies_ = reader.constant("rope frequencies" + suffix, std::move(frequencies));
}

Tensor Rotary::table(const Batch& batch) const {
  return rope_table(batch.paged.positions, batch.use(frequencies_), magnitude_);
}

}  // namespace skerry
