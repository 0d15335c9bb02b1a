// Which steps can share a chain, and which of them can follow each other by mail. None of it needs a GPU.
#pragma once

#include <optional>
#include <span>
#include <vector>

#include "graph/step.h"

namespace skerry::cuda {

// A group of tokens is the width of a tensor-core product. Every block reads all tokens' activations, so from two whole
// groups on the tiled matmul is faster.
constexpr int kGroupTokens = 8, kTokenSlots = 2 * kGroupTokens, kChainTokens = kTokenSlots - 1;

// How many tokens of one sequence a block can hold the keys and values of.
constexpr int longest_run(int head_size) { return head_size > 256 ? kGroupTokens : kChainTokens; }

// What one block's workers hold of a row.
constexpr int kChainRowColumns = 7168;

// How many of the first steps can run as one chain.
size_t chain_length(std::span<const Step> steps, int multiprocessors, int shared_bytes);

// A step of a chain. Routing is part of the step whose experts it chooses.
struct Link {
  const Step* step;
  const RouteStep* route = nullptr;
  // Where it finds each of its mailable inputs in the mailbox of the link before, or none if it reads nothing of that
  // link's. Absent if it needs a barrier instead: if they are not all there, or if the two could otherwise touch the
  // same memory at once.
  std::optional<std::vector<size_t>> places;

  bool gets_mail() const { return places && !places->empty(); }
  std::vector<const Operand*> mailable() const;
  size_t mailed_elements() const;  // its step's outputs, one after another
};

std::vector<Link> link_steps(std::span<const Step> chain);

}  // namespace skerry::cuda
