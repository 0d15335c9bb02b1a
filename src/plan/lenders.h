// Lets splits take turns with the memory of their inputs and outputs. A step that crosses in every layer would
// otherwise hold each layer's values, on both sides.
#pragma once

#include "plan/splits.h"

namespace skerry {

// Earlier splits on the same site, whose regions nothing reads any more; -1 for none. Each region is lent once.
struct Lenders {
  int inputs = -1, outputs = -1;
};

// By split. What the user writes or reads is neither lent nor borrowed.
std::vector<Lenders> find_lenders(std::span<const Split> splits);

}  // namespace skerry
