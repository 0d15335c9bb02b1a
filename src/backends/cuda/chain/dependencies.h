// Which steps can share a chain, and which of them can follow each other by mail. None of it needs a GPU.
#pragma once

#include <optional>
#include <span>
#include <vector>

#include "graph/step.h"

namespace skerry::cuda {

// The width of a tensor-core product. Every block reads all tokens' activations, so beyond it the tiled matmul is
// faster.
constexpr int kChainTokens = 8;

// How many of the first steps can run as one chain.
size_t chain_length(std::span<const Step> steps, int multiprocessors);

// A step's outputs lie in its mailbox one after another.
size_t mailed_elements(const Step& step);

// Where in the mailbox of `previous` the step finds its x, its logits, or its q, k and v; no places if it reads nothing
// of that step's. Nothing if it needs a barrier instead: if they are not all there, or if the two steps could otherwise
// touch the same memory at once.
std::optional<std::vector<size_t>> places_in_mail(const Step& previous, const Step& step,
                                                  bool previous_got_mail = false);

}  // namespace skerry::cuda
