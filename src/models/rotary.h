#pragma once

#include "models/reader.h"

namespace skerry {

// Rotary positions: the file's base, its factors for each frequency, and linear or YaRN scaling.
class Rotary {
 public:
  Rotary(ModelReader& reader, int64_t head_size);

  // For rope(). Make it once for a step.
  Tensor table(const Batch& batch) const;

 private:
  Weight frequencies_;
  float magnitude_;
};

}  // namespace skerry
