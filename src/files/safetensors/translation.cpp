#include <algorithm>
#include <cmath>
#include <numbers>

#include "files/file_checks.h"
#include "files/safetensors/family.h"

namespace skerry::safetensors {
namespace {

// Llama 3 keeps the fast pairs, slows the slow ones by `factor`, and blends between. GGUF stores each pair's divisor.
void add_frequency_divisors(Translation& t, const std::string& scaling, double base, uint32_t head_size,
                            uint32_t trained_context) {
  const double factor = t.number(scaling + "factor");
  const double low = t.number(scaling + "low_freq_factor"), high = t.number(scaling + "high_freq_factor");
  require(low <= high, "low_freq_factor, {}, should not exceed high_freq_factor, {}", low, high);
  std::vector<float> divisors(head_size / 2);
  for (size_t pair = 0; pair < divisors.size(); ++pair) {
    const double turns = trained_context * std::pow(base, -2.0 * pair / head_size) / (2 * std::numbers::pi);
    const double kept = turns >= high ? 1 : turns <= low ? 0 : (turns - low) / (high - low);
    divisors[pair] = static_cast<float>(1 / (kept + (1 - kept) / factor));
  }
  const HostTensor values = HostTensor::from(Type::F32, {head_size / 2}, std::move(divisors));
  t.model.tensors.push_back({"rope_freqs.weight", values.type, values.shape, [values] { return HostTensor(values); }});
}

void translate_yarn(Translation& t, const std::string& scaling, uint32_t context, uint32_t trained_context) {
  t.allow_only(scaling + "truncate", true);
  const double factor = t.number(scaling + "factor", static_cast<double>(context) / trained_context);
  require(factor >= 1, "{}factor should be 1 or more, but is {}", scaling, factor);
  t.set("rope.scaling.factor", static_cast<float>(factor));
  t.set("rope.scaling.original_context_length", trained_context);
  t.set("rope.scaling.yarn_beta_fast", static_cast<float>(t.number(scaling + "beta_fast", 32)));
  t.set("rope.scaling.yarn_beta_slow", static_cast<float>(t.number(scaling + "beta_slow", 1)));

  // GGUF's attn_factor multiplies YaRN's usual magnitude, where a checkpoint's settings replace it.
  const auto magnitude = [&](double weight) { return 1 + 0.1 * weight * std::log(factor); };
  const double above = t.config.find<double>(scaling + "mscale").value_or(0);
  const double below = t.config.find<double>(scaling + "mscale_all_dim").value_or(0);
  const double implied = above != 0 && below != 0 ? magnitude(above) / magnitude(below) : magnitude(1);
  const double wanted = t.number(scaling + "attention_factor", implied);
  if (wanted != magnitude(1)) t.set("rope.scaling.attn_factor", static_cast<float>(wanted / magnitude(1)));
}

}  // namespace

uint32_t Translation::count(std::string_view key, int64_t fallback) const {
  const int64_t value = fallback == 0 ? config.get<int64_t>(key) : config.find<int64_t>(key).value_or(fallback);
  require(value > 0 && value <= INT32_MAX, "{} should be from 1 to {}, but is {}", key, INT32_MAX, value);
  return static_cast<uint32_t>(value);
}

double Translation::number(std::string_view key, double fallback) const {
  const double value = fallback == 0 ? config.get<double>(key) : config.find<double>(key).value_or(fallback);
  require(value > 0, "{} should be positive, but is {}", key, value);
  return value;
}

void Translation::allow_only(std::string_view key, std::initializer_list<std::string_view> values) const {
  const std::string value = config.find<std::string>(key).value_or(std::string(*values.begin()));
  require(std::ranges::count(values, value) > 0, "{} is {}, but only \"{}\" is supported", key, in_quotes(value),
          *values.begin());
}

void Translation::allow_only(std::string_view key, double value) const {
  const double given = config.find<double>(key).value_or(value);
  require(given == value, "{} is {}, but only {} is supported", key, given, value);
}

void translate_rope(Translation& t, uint32_t head_size, uint32_t context) {
  constexpr uint32_t kMaxHeadSize = 1 << 16;
  require(head_size % 2 == 0 && head_size <= kMaxHeadSize, "head_dim should be even and at most {}, but is {}",
          kMaxHeadSize, head_size);
  const std::string scaling = t.config.contains("rope_scaling") ? "rope_scaling." : "rope_parameters.";
  for (const char* layers : {"full_attention", "sliding_attention"}) {
    require(!t.config.contains(scaling + layers), "{}{} is not supported", scaling, layers);
  }
  t.allow_only("rope_interleaved", false);
  t.allow_only("partial_rotary_factor", 1);
  t.allow_only(scaling + "partial_rotary_factor", 1);
  const double base = t.number(scaling + "rope_theta", t.number("rope_theta", 10000));
  t.set("rope.freq_base", static_cast<float>(base));
  t.set("rope.dimension_count", head_size);

  const std::string old_spelling = t.config.find<std::string>(scaling + "type").value_or("default");
  const std::string type = t.config.find<std::string>(scaling + "rope_type").value_or(old_spelling);
  const uint32_t trained_context =
      t.count("original_max_position_embeddings", t.count(scaling + "original_max_position_embeddings", context));
  if (type == "llama3") {
    add_frequency_divisors(t, scaling, base, head_size, trained_context);
  } else if (type == "linear") {
    t.set("rope.scaling.type", type);
    t.set("rope.scaling.factor", static_cast<float>(t.number(scaling + "factor")));
  } else if (type == "yarn") {
    t.set("rope.scaling.type", type);
    translate_yarn(t, scaling, context, trained_context);
  } else {
    require(type == "default", "the rope_type {} is not supported", in_quotes(type));
  }
}

}  // namespace skerry::safetensors
