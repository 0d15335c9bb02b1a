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

// YaRN leaves alone the pairs that turn often within the original context, slows by the whole factor those that turn
// seldom, and blends the ones between.
void apply_yarn(const ModelReader& reader, float base, float factor, std::vector<float>& frequencies) {
  require(base > 1, "{} should be above 1 for YaRN, but is {}", reader.full_key("rope.freq_base"), base);
  const double original = reader.size("rope.scaling.original_context_length", reader.context());
  const double pairs = frequencies.size();
  const auto pair_that_turns = [&](double times) {
    return pairs * std::log(original / (times * 2 * std::numbers::pi)) / std::log(double{base});
  };
  const double first = std::max(std::floor(pair_that_turns(reader.positive("rope.scaling.yarn_beta_fast", 32))), 0.0);
  const double last =
      std::min(std::ceil(pair_that_turns(reader.positive("rope.scaling.yarn_beta_slow", 1))), 2 * pairs - 1);
  for (size_t i = 0; i < frequencies.size(); ++i) {
    const double slowed = std::clamp((i - first) / std::max(last - first, 1e-3), 0.0, 1.0);
    frequencies[i] *= 1 - slowed + slowed / factor;
  }
}

float yarn_magnitude(const ModelReader& reader, float factor) {
  for (const auto& [key, usual] :
       {std::pair{"rope.scaling.yarn_log_multiplier", 0.0}, std::pair{"rope.scaling.yarn_ext_factor", 1.0}}) {
    require(reader.find<double>(key).value_or(usual) == usual, "{} is not supported", reader.full_key(key));
  }
  return reader.positive("rope.scaling.yarn_attn_factor", factor > 1 ? 1 + 0.1f * std::log(factor) : 1);
}

}  // namespace

Rotary::Rotary(ModelReader& reader, int64_t head_size) : magnitude_(reader.positive("rope.scaling.attn_factor", 1)) {
  const int64_t rotated = reader.size("rope.dimension_count", head_size);
  require(rotated % 2 == 0 && rotated <= head_size, "{} should be even and at most the head size of {}, but is {}",
          reader.full_key("rope.dimension_count"), head_size, rotated);
  const float base = reader.positive("rope.freq_base", 10000);
  std::vector<float> frequencies(rotated / 2);
  // In f32, as in training: a far position magnifies a frequency's last bit.
  for (int64_t i = 0; i < rotated / 2; ++i) frequencies[i] = 1 / std::pow(base, 2.0f * i / rotated);

  if (reader.has("rope_freqs.weight")) {
    const std::vector<float> divisors = reader.values("rope_freqs.weight", rotated / 2);
    for (size_t i = 0; i < divisors.size(); ++i) {
      require(divisors[i] > 0, "the tensor rope_freqs.weight should be positive, but holds {}", divisors[i]);
      frequencies[i] /= divisors[i];
    }
  }

  const std::string scaling = reader.find<std::string>("rope.scaling.type").value_or("linear");
  const float factor = scaling_factor(reader);
  if (scaling == "linear") {
    for (float& frequency : frequencies) frequency /= factor;
  } else if (scaling == "yarn") {
    apply_yarn(reader, base, factor, frequencies);
    magnitude_ *= yarn_magnitude(reader, factor);
  } else {
    require(scaling == "none", "{} should be none, linear or yarn, but is '{}'", reader.full_key("rope.scaling.type"),
            scaling);
  }
  frequencies_ = reader.constant("rope frequencies", std::move(frequencies));
}

Tensor Rotary::table(const Batch& batch) const {
  return rope_table(batch.paged.positions, batch.use(frequencies_), magnitude_);
}

}  // namespace skerry
