#include "models/rotary.h"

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

}  // namespace

Rotary::Rotary(ModelReader& reader, int64_t head_size) : magnitude_(reader.positive("rope.scaling.attn_factor", 1)) {
  const int64_t rotated = reader.size("rope.dimension_count", head_size);
  require(rotated % 2 == 0 && rotated <= head_size, "{} should be even and at most the head size of {}, but is {}",
          reader.full_key("rope.dimension_count"), head_size, rotated);
  const float base = reader.positive("rope.freq_base", 10000);
  std::vector<float> frequencies = rope_frequencies(rotated / 2, base);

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
    const Yarn yarn = read_yarn(reader, base, factor);
    yarn.stretch(frequencies, base);
    magnitude_ *= yarn_magnitude(reader, yarn);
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
