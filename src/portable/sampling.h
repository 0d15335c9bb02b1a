// What all back ends share of sampling. The steps, in order:
//
//   1. Adjustments change single logits. A NaN counts as -infinity.
//   2. top_k keeps the logits that are at least the k-th largest.
//   3. top_p keeps the largest of those, as few as hold that share of their softmax, and any tied with the last.
//   4. min_p keeps those whose probability is at least that share of the largest.
//   5. The token with the largest race_score wins, the lowest id among equals. That draws from
//      softmax(logit / temperature) with no running sum, so every device draws the same token from the same seed.
#pragma once

#include "portable/math.h"

namespace skerry::portable {

struct SamplingRow {
  float temperature;  // 0 picks the largest logit
  int32_t top_k;      // 0 keeps all
  float top_p;        // 1 keeps all
  float min_p;        // 0 keeps all
  uint32_t key[2];    // the randomness: a new key for each draw
};

// A row names each token at most once, and ends at the first token below 0.
struct LogitAdjustment {
  int32_t token;
  float penalty;  // divides a positive logit and multiplies a negative one
  float bias;     // is then added

  SKERRY_FN float apply(float logit) const SKERRY_MEMORY {
    return (logit > 0 ? logit / penalty : logit * penalty) + bias;
  }
};

SKERRY_FN uint32_t scramble(uint32_t x) {
  x = (x ^ x >> 16) * 0x85ebca6bu;
  x = (x ^ x >> 13) * 0xc2b2ae35u;
  return x ^ x >> 16;
}

// Small values win the race, and a float resolves those finely. The factor keeps the largest under 1.
SKERRY_FN float race_uniform(SamplingRow row, int32_t token) {
  const uint32_t bits = scramble(scramble(uint32_t(token) ^ row.key[0]) + row.key[1]);
  return (float(bits) + 0.5f) * 0x1.fffffep-33f;
}

// `below_max` is the token's logit less the row's largest. The noise is Gumbel, between -2.8 and 22.9, and never above
// -log(race_uniform).
SKERRY_FN float race_score(SamplingRow row, int32_t token, float below_max) {
  return below_max / row.temperature - log(-log1p(-race_uniform(row, token)));
}

}  // namespace skerry::portable
