#include "engine/mapped_weights.h"

#include <algorithm>

namespace skerry {

std::set<const Variable*> weights_to_map(std::vector<Weight> weights, size_t room) {
  // The others are small, or are tables that stay mapped anyway.
  std::erase_if(weights, [](const Weight& weight) { return weight->use != Use::matmul; });
  if (total_bytes(weights) <= room - room / 32) return {};

  // A quarter is left for the file's pages. Experts come last, since a token reads few of them.
  size_t left = room - room / 4;
  std::ranges::stable_sort(weights, {}, [](const Weight& weight) { return weight->shape.rank(); });
  std::set<const Variable*> mapped;
  for (const Weight& weight : weights) {
    const size_t bytes = total_bytes({&weight, 1});
    if (bytes <= left) {
      left -= bytes;
    } else {
      mapped.insert(weight.get());
    }
  }
  return mapped;
}

}  // namespace skerry
