#include <algorithm>
#include <array>
#include <cmath>

#include "check/cases/cases.h"
#include "portable/sampling.h"

namespace skerry::check {
namespace {

using portable::LogitAdjustment;
using portable::SamplingRow;

struct Rule {
  const char* name;
  SamplingRow options;
};

// High temperatures give the last token kept a fair chance, so that a wrong cut shows.
constexpr std::array<Rule, 10> kRules{{{"greedy", {0, 0, 1, 0}},
                                       {"temperature", {1, 0, 1, 0}},
                                       {"top-k", {9, 3, 1, 0}},
                                       {"top-k 1", {1, 1, 1, 0}},
                                       {"top-k 2000", {20, 2000, 1, 0}},
                                       {"top-p", {9, 0, 0.6f, 0}},
                                       {"top-p 0", {1, 0, 0, 0}},
                                       {"min-p", {9, 0, 1, 0.2f}},
                                       {"top-k top-p", {9, 6, 0.7f, 0}},
                                       {"defaults", {0.8f, 40, 0.95f, 0.05f}}}};

enum class Logits { spread, ties, masked, negative, one_left, zeros, infinite, flat };
constexpr std::array kLogitNames{"", " ties", " -inf and NaN", " negative", " one left", " -0", " +inf", " flat"};

std::vector<float> make_logits(Random& random, int64_t vocabulary, Logits kind) {
  std::vector<float> logits(vocabulary);
  for (float& logit : logits) {
    // An exponential tail leaves a few tokens well ahead, as a model does.
    logit = -2 * std::log(random.uniform(1e-7f, 1)) - 3;
    if (kind == Logits::flat) logit /= 8;
    if (kind == Logits::ties) logit = std::min(std::round(logit / 2) * 2, 8.0f);
    if (kind == Logits::zeros) logit = std::min(logit, random.below(2) == 0 ? 0.0f : -0.0f);
    if (kind == Logits::infinite && random.below(vocabulary / 2) == 0) logit = HUGE_VALF;
    if (kind == Logits::negative) logit -= 1000;
    if (kind == Logits::one_left || (kind == Logits::masked && random.below(2) == 0)) {
      logit = random.below(2) == 0 ? NAN : -HUGE_VALF;
    }
  }
  if (kind == Logits::one_left || kind == Logits::masked) logits[random.below(vocabulary)] = -1;
  return logits;
}

// They name the leading tokens, so that they change the draw. Entries after the row's end must be ignored.
std::vector<LogitAdjustment> make_adjustments(Random& random, std::span<const float> logits, int64_t count) {
  if (count == 0) return {};
  std::vector<int32_t> tokens = random.permutation(std::ssize(logits));
  const int64_t used = std::min<int64_t>(random.below(2) == 0 ? count : random.below(count), tokens.size() - 1);
  std::ranges::partial_sort(tokens, tokens.begin() + used / 2, std::greater(), [&](int32_t id) { return logits[id]; });

  std::vector<LogitAdjustment> adjustments(count, {tokens.back(), 1, 100});
  for (int64_t i = 0; i < used; ++i) {
    adjustments[i] = {tokens[i], random.uniform(0.7f, 2), i % 5 == 4 ? -HUGE_VALF : random.uniform(-4, 4)};
  }
  if (used < count) adjustments[used].token = -1;
  return adjustments;
}

// Rows take the rules in turn.
void add(Cases& cases, std::span<const Rule> rules, int64_t rows, int64_t vocabulary, Logits kind, int64_t count = 0) {
  const std::string details = fmt::format("{} [{}, {}]{} adjustments={}", rules.size() == 1 ? rules[0].name : "mixed",
                                          rows, vocabulary, kLogitNames[static_cast<size_t>(kind)], count);
  cases.add("sample", details, [=](Scene& s) {
    std::vector<float> logits;
    std::vector<SamplingRow> options;
    std::vector<LogitAdjustment> adjustments;
    for (int64_t row = 0; row < rows; ++row) {
      const std::vector<float> own = make_logits(s.random, vocabulary, kind);
      logits.insert(logits.end(), own.begin(), own.end());
      std::ranges::copy(make_adjustments(s.random, own, count), std::back_inserter(adjustments));
      options.push_back(rules[row % rules.size()].options);
      for (uint32_t& word : options.back().key) word = s.random.engine()();
    }
    s.expect(sample(s.input({rows, vocabulary}, std::move(logits)), s.input({rows, 6}, std::move(options)),
                    s.input({rows, count, 3}, std::move(adjustments))),
             "tokens");
  });
}

}  // namespace

void add_sample_cases(Cases& cases) {
  for (const Rule& rule : kRules) {
    const std::span<const Rule> only(&rule, 1);
    add(cases, only, 64, 5, Logits::spread);
    add(cases, only, 32, 1000, Logits::spread);
    add(cases, only, 32, 333, Logits::ties);
    add(cases, only, 16, 100, Logits::masked);
    add(cases, only, 16, 1025, Logits::spread, 12);
    add(cases, only, 32, 3000, Logits::flat);
    add(cases, only, 1, 128256, Logits::spread);
  }
  const auto rows = static_cast<int64_t>(kRules.size());
  for (const Logits kind :
       {Logits::spread, Logits::ties, Logits::masked, Logits::negative, Logits::one_left, Logits::flat}) {
    add(cases, kRules, rows, 50257, kind);
  }
  for (const Logits kind : {Logits::zeros, Logits::infinite}) {
    for (const int64_t vocabulary : {100, 50257}) add(cases, kRules, rows, vocabulary, kind);
  }
  add(cases, kRules, rows, 1, Logits::spread);
  add(cases, kRules, 0, 5, Logits::spread);
  add(cases, kRules, 3 * rows, 5, Logits::spread, 8);
  add(cases, kRules, rows, 4099, Logits::negative, 1500);
  add(cases, kRules, rows, 262144, Logits::spread, 64);
}

}  // namespace skerry::check
