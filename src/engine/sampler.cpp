#include "engine/sampler.h"

#include <algorithm>
#include <limits>
#include <random>

#include "base/error.h"
#include "files/preset_keys.h"

namespace skerry {
namespace {

constexpr float kInfinity = std::numeric_limits<float>::infinity();
constexpr int kUsualWindow = 64;

template <class T>
T within(const char* name, T value, double lowest, double highest) {
  require(value >= lowest && value <= highest, "{} should be from {} to {}, but is {}", name, lowest, highest, value);
  return value;
}

// SplitMix64's finaliser.
uint64_t mix(uint64_t x) {
  x = (x ^ x >> 30) * 0xbf58476d1ce4e5b9u;
  x = (x ^ x >> 27) * 0x94d049bb133111ebu;
  return x ^ x >> 31;
}

uint64_t choose_seed(int64_t asked) {
  if (asked != -1) return asked;
  std::random_device source;
  return std::uniform_int_distribution<uint64_t>()(source);
}

}  // namespace

Sampler::Sampler(const SamplingOptions& options, const Metadata& defaults, const Limits& limits)
    : seed_(mix(choose_seed(options.seed.value_or(defaults.find<int64_t>(preset_keys::kSeed).value_or(-1))))) {
  const auto choose = [&]<class T>(const std::optional<T>& asked, const std::string& key, double usual) -> double {
    return asked ? *asked : defaults.find<double>("general.sampling." + key).value_or(usual);
  };
  constexpr int kMaxInt = std::numeric_limits<int>::max();
  row_.temperature = within<float>("temperature", choose(options.temperature, "temp", 0.8), 0, 1000);
  // Any colder, and dividing by it overflows where the likeliest token would win anyway.
  if (row_.temperature < 1e-10f) row_.temperature = 0;
  row_.top_k = std::clamp<double>(within("top_k", choose(options.top_k, "top_k", 40), -1, kMaxInt), 0, kMaxInt);
  if (row_.top_k >= limits.vocabulary) row_.top_k = 0;
  row_.top_p = within<float>("top_p", choose(options.top_p, "top_p", 0.95), 0, 1);
  row_.min_p = within<float>("min_p", choose(options.min_p, "min_p", 0.05), 0, 1);
  repeat_penalty_ = within<float>("repeat_penalty", choose(options.repeat_penalty, "penalty_repeat", 1), 0.001, 1000);
  presence_penalty_ =
      within<float>("presence_penalty", choose(options.presence_penalty, "penalty_present", 0), -100, 100);
  frequency_penalty_ =
      within<float>("frequency_penalty", choose(options.frequency_penalty, "penalty_freq", 0), -100, 100);
  const int last_n =
      within("repeat_last_n", choose(options.repeat_last_n, "penalty_last_n", kUsualWindow), -1, kMaxInt);
  if (repeat_penalty_ != 1 || presence_penalty_ != 0 || frequency_penalty_ != 0) {
    window_ = last_n < 0 ? limits.length : std::min(last_n, limits.length);
  }

  entries_.reserve(options.logit_bias.size() + limits.end_tokens.size() + std::min(window_, limits.vocabulary));
  for (const auto& [token, bias] : options.logit_bias) {
    within("a token in logit_bias", token, 0, limits.vocabulary - 1);
    if (bias != 0) entry_for(token)->bias = within("a logit_bias", bias, -kInfinity, 1e30);
  }
  if (options.ignore_eos) {
    for (const int32_t token : limits.end_tokens) {
      if (token < limits.vocabulary) entry_for(token)->bias = -kInfinity;
    }
  }
  require(std::ranges::count(entries_, -kInfinity, &Entry::bias) < limits.vocabulary, "logit_bias bans every token");
  biased_ = std::ssize(entries_);
}

std::vector<Sampler::Entry>::iterator Sampler::entry_for(int32_t token) {
  const auto place = std::ranges::lower_bound(entries_, token, {}, &Entry::token);
  return place != entries_.end() && place->token == token ? place : entries_.insert(place, {token});
}

void Sampler::count(int32_t token, int change) {
  if (token < 0) return;  // an embedded row
  const auto entry = entry_for(token);
  entry->count += change;
  if (entry->count == 0 && entry->bias == 0) entries_.erase(entry);
}

void Sampler::observe(std::span<const int32_t> sequence, int length) {
  if (window_ == 0) return;
  for (; observed_ < length; ++observed_) {
    if (observed_ >= window_) count(sequence[observed_ - window_], -1);
    count(sequence[observed_], 1);
  }
  while (observed_ > length) {
    count(sequence[--observed_], -1);
    if (observed_ >= window_) count(sequence[observed_ - window_], 1);
  }
}

portable::SamplingRow Sampler::row(int64_t draw) const {
  const uint64_t key = mix(seed_ + (draw + 1) * 0x9e3779b97f4a7c15u);
  portable::SamplingRow row = row_;
  row.key[0] = key;
  row.key[1] = key >> 32;
  return row;
}

int Sampler::adjustment_bound(int further) const {
  return std::clamp<int>(std::ssize(entries_) + further, biased_ + std::min(window_, kUsualWindow), biased_ + window_);
}

void Sampler::write_adjustments(std::span<portable::LogitAdjustment> out) const {
  auto end = std::ranges::transform(entries_, out.begin(), [&](const Entry& entry) -> portable::LogitAdjustment {
               if (entry.count == 0) return {entry.token, 1, entry.bias};
               return {entry.token, repeat_penalty_, entry.bias - presence_penalty_ - frequency_penalty_ * entry.count};
             }).out;
  if (end != out.end()) end->token = -1;
}

}  // namespace skerry
