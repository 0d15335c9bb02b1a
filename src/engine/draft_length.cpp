#include "engine/draft_length.h"

#include <algorithm>
#include <cmath>

#include "engine/cache.h"
#include "models/drafter.h"

namespace skerry {
namespace {

// Each size of step needs a plan, which takes as long to make as several steps, so only these are chosen.
constexpr auto kStepSizes = std::to_array({2, 3, 4, 8, 15, 24, 32, 48, 64});

// Estimates are rough, so a draft must promise this much more than a plain step.
constexpr double kLeastGain = 1.05;

// A head or a draft model that was asked for is used wherever it is nearly always right: a token of its drafts
// counts as at most this share of a plain one.
constexpr double kDearestToken = 0.6;

// Fitted to `skerry bench --draft ngram --draft-tokens N` on two Zen 5 cores and on an H100.
struct Rates {
  double byte;          // against the CPU's
  double product;       // with one weight, in the device's bytes
  double attention;     // the share of reading the cache that each drafted token adds
  double rolling_back;  // for each delta net, in the device's bytes: its launches
};
constexpr Rates kCpuRates{1, 0.12, 0.5, 0}, kCudaRates{0.03, 0.025, 0.45, 110e6};

// Devices that have not been measured are taken to gain no more from a draft than the CPU does.
const Rates& rates_of(const Fit& fit, size_t device) {
  return fit.devices[device].name.starts_with("cuda") ? kCudaRates : kCpuRates;
}

bool is_output(const Variable& weight) { return weight.name == "output.weight" || weight.name == "token_embd.weight"; }

}  // namespace

DecodeCost::DecodeCost(const Model& model, const Fit& fit) : drafter_was_asked_for_(fit.options.draft != "auto") {
  for (const Weight& weight : model.spec().weights) {
    if (is_of_experts(*weight)) expert_share_ = static_cast<double>(model.spec().experts_used) / weight->shape[0];
  }
  add_weights(model, fit);
  add_states(model.spec(), fit);
}

void DecodeCost::add_weights(const Model& model, const Fit& fit) {
  const Drafter* drafter = model.drafter();
  const bool has_head = drafter != nullptr && drafter->is_head();
  double drafter_step = 0;
  for (size_t i = 0; i < model.spec().weights.size(); ++i) {
    const Weight& weight = model.spec().weights[i];
    if (weight->use != Use::matmul) continue;
    const Rates& rates = rates_of(fit, fit.assignment.weights[i]);
    const bool of_experts = weight->shape.rank() == 3, drafts = drafter != nullptr && i >= drafter->first_weight;
    const double bytes = total_bytes({&weight, 1}), share = of_experts ? expert_share_ : 1;
    if (drafts || (has_head && is_output(*weight))) drafter_step += share * bytes * rates.byte;
    if (drafts && has_head) continue;
    (of_experts ? experts_ : shared_) += bytes * rates.byte;
    // Products with floats are as much slower than those with codes as their weights are larger.
    token_ += share * std::max<double>(weight->shape.elements(), bytes) * rates.product * rates.byte;
  }
  drafter_share_ = drafter_step / (shared_ + expert_share_ * experts_);
}

void DecodeCost::add_states(const ModelSpec& spec, const Fit& fit) {
  for (size_t i = 0; i < spec.states.size(); ++i) {
    const Rates& rates = rates_of(fit, fit.assignment.states[i]);
    if (const auto* net = std::get_if<DeltaNetState>(&spec.states[i])) {
      state_ += 2 * rates.byte * byte_size(Type::F32, net->heads * net->size * net->key_size);  // read and written
      rolling_back_ += rates.byte * rates.rolling_back;
    } else if (const auto& cached = std::get<AttentionState>(spec.states[i]); cached.window == 0) {
      const double keys_and_values = 2 * rates.byte * byte_size(Type::F16, cached.heads * cached.head_size);
      position_ += keys_and_values;
      drafted_position_ += rates.attention * keys_and_values;
    }
  }
}

double DecodeCost::operator()(const Load& load, int tokens, int drafter_steps) const {
  const auto weights = [&](int count) {
    return shared_ + experts_ * (1 - std::pow(1 - expert_share_, count)) + token_ * (count - 1);
  };
  const double plain = weights(load.sequences) + position_ * load.positions + state_ * load.sequences;
  if (tokens == load.sequences) return plain;
  const double length = static_cast<double>(tokens - load.sequences) / load.sequences;  // of the mean draft
  const double more = weights(tokens) - weights(load.sequences) + length * drafted_position_ * load.positions +
                      state_ * load.sequences * (1 + length / 2) + rolling_back_ +
                      drafter_steps * drafter_share_ * plain;
  return plain + (drafter_steps > 0 && drafter_was_asked_for_ ? std::min(more, kDearestToken * length * plain) : more);
}

// Adds the likeliest token that is left, again and again, and keeps the best of the steps that this passes through.
void choose_lengths(std::span<Offer> offers, const DecodeCost& cost, const DecodeCost::Load& load, int most_tokens) {
  const auto next_chance = [](const Offer& offer) {
    return offer.length < offer.most ? offer.chances[offer.length] : 0;
  };
  std::array<Offer*, kStepSizes.back()> added{};
  double expected = load.sequences, best_speed = kLeastGain * expected / cost(load, load.sequences, 0);
  int count = 0, best_count = 0, drafter_steps = 0;
  while (load.sequences + count < std::min(most_tokens, kStepSizes.back())) {
    Offer& offer = *std::ranges::max_element(offers, {}, next_chance);
    if (offer.length == offer.most) break;
    expected += offer.chances[offer.length++];
    added[count++] = &offer;
    if (offer.by_drafter) drafter_steps = std::max(drafter_steps, offer.length);
    if (!std::ranges::binary_search(kStepSizes, load.sequences + count)) continue;
    if (const double speed = expected / cost(load, load.sequences + count, drafter_steps); speed > best_speed) {
      best_speed = speed;
      best_count = count;
    }
  }
  while (count > best_count) --added[--count]->length;
}

}  // namespace skerry
