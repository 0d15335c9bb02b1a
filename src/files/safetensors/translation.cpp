#include <algorithm>
#include <cmath>
#include <numbers>

#include "files/derived_tensors.h"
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
  t.model.tensors.push_back(constant_tensor("rope_freqs.weight", std::move(divisors)));
}

void translate_yarn(Translation& t, const std::string& scaling, uint32_t context, uint32_t trained_context) {
  t.set("rope.scaling.yarn_truncate", t.config.find<bool>(scaling + "truncate").value_or(true));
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

uint32_t Translation::count(std::string_view key, int64_t fallback, int64_t most) const {
  const int64_t value = fallback == 0 ? config.get<int64_t>(key) : config.find<int64_t>(key).value_or(fallback);
  require(value > 0 && value <= most, "{} should be from 1 to {}, but is {}", key, most, value);
  return static_cast<uint32_t>(value);
}

double Translation::number(std::string_view key, double fallback) const {
  const double value = fallback == 0 ? config.get<double>(key) : config.find<double>(key).value_or(fallback);
  require(value > 0, "{} should be positive, but is {}", key, value);
  return value;
}

std::span<const std::string> Translation::layer_types() const {
  const std::span<const std::string> kinds = config.strings("layer_types");
  const size_t layers = count("num_hidden_layers");
  require(kinds.empty() || kinds.size() == layers, "layer_types has {} entries for {} layers", kinds.size(), layers);
  return kinds;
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

uint32_t translate_sizes(Translation& t, DecoderFallbacks fallback) {
  const uint32_t width = t.count("hidden_size"), heads = t.count("num_attention_heads", fallback.heads);
  const uint32_t head_size =
      t.count("head_dim", fallback.head_size == 0 ? width / heads : fallback.head_size, kMaxHeadSize);
  if (fallback.kv_heads == 0 || t.config.nulls.contains("num_key_value_heads")) fallback.kv_heads = heads;
  t.set("block_count", t.count("num_hidden_layers", 0, kMaxLayers));
  t.set("context_length", t.count("max_position_embeddings", fallback.context));
  t.set("embedding_length", width);
  t.set("feed_forward_length", t.count("intermediate_size", fallback.hidden));
  t.set("attention.head_count", heads);
  t.set("attention.head_count_kv", t.count("num_key_value_heads", fallback.kv_heads));
  t.set("attention.key_length", head_size);
  t.set("attention.value_length", head_size);
  t.set("attention.layer_norm_rms_epsilon", static_cast<float>(t.number("rms_norm_eps", fallback.epsilon)));
  return head_size;
}

std::vector<bool> sliding_pattern(const Translation& t, int64_t period) {
  const size_t layers = t.count("num_hidden_layers");
  const std::span<const std::string> kinds = t.layer_types();
  std::vector<bool> slides(layers);
  for (size_t i = 0; i < layers; ++i) {
    slides[i] = kinds.empty() ? (i + 1) % period != 0 : kinds[i] == "sliding_attention";
    require(kinds.empty() || slides[i] || kinds[i] == "full_attention", "layer_types has an unknown kind for layer {}",
            i);
  }
  return slides;
}

void set_sliding_pattern(Translation& t, int64_t period) {
  const std::vector<bool> slides = sliding_pattern(t, period);
  const auto found = static_cast<uint32_t>(std::find(slides.begin(), slides.end(), false) - slides.begin() + 1);
  bool repeats = true;
  for (size_t i = 0; i < slides.size(); ++i) repeats &= slides[i] == ((i + 1) % found != 0);
  t.set("attention.sliding_window_pattern", repeats ? Metadata::Value(found) : Metadata::Value(slides));
}

void translate_rope(Translation& t, uint32_t head_size, uint32_t context, const RopeSource& source) {
  require(head_size % 2 == 0, "head_dim should be even, but is {}", head_size);
  const std::string usual = t.config.contains("rope_scaling") ? "rope_scaling." : "rope_parameters.";
  const std::string scaling = source.object.empty() ? usual : source.object;
  for (const char* layers : {"full_attention", "sliding_attention"}) {
    require(!t.config.contains(scaling + layers), "{}{} is not supported", scaling, layers);
  }
  t.allow_only("rope_interleaved", false);
  const std::string partial = "partial_rotary_factor";
  if (source.rotated_share == 0) {
    for (const std::string& key : {partial, scaling + partial}) t.allow_only(key, 1);
  } else {
    head_size *= std::min(t.number(scaling + partial, t.number(partial, source.rotated_share)), 1.0);
  }
  const double base = t.number(scaling + "rope_theta", t.number("rope_theta", source.base));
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
