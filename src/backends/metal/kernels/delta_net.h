// What the kernels of a delta net share. A run is the tokens that one sequence has in the batch.
#pragma once

#include "backends/metal/kernels/common.h"
#include "portable/delta_net.h"

namespace skerry::msl {

// Numbers out of range are clamped, so no batch reaches outside the state.
struct DeltaBatch {
  SKERRY_FN bool same_run(int token, int other) const {
    return other >= 0 && other < a.tokens && positions[other] >= 0 && sequences[other] == sequences[token];
  }

  SKERRY_FN long slot(int token, bool last) const {
    return clamp(slots[2 * clamp(sequences[token], 0, a.sequences - 1) + int(last)], 0, a.slots - 1);
  }

  SKERRY_FN long history_row(int token, bool last, int position) const {
    return (slot(token, last) * a.taps + position % a.taps) * a.channels;
  }

  // x as it was `lag` positions before the token, which is not before position 0.
  SKERRY_FN const device float* earlier(const device float* x, const device float* history, int token, int lag) const {
    return same_run(token, token - lag) ? x + (token - lag) * a.x_stride
                                        : history + history_row(token, false, positions[token] - lag);
  }

  DeltaArguments a;
  const device int* positions;
  const device int* sequences;
  const device int* slots;
};

}  // namespace skerry::msl
