#pragma once

#include "models/reader.h"

namespace skerry {

struct RotaryOptions {
  bool windowed = false;    // the windowed layers' own rotation, which is never scaled
  bool exact_yarn = false;  // unless the file says otherwise, YaRN's blend does not start and end at whole pairs
};

// Rotary positions: the file's base, its factors for each frequency, and linear or YaRN scaling.
class Rotary {
 public:
  Rotary(ModelReader& reader, int64_t head_size, const RotaryOptions& options = {});

  // For rope(). Make it once for a step.
  Tensor table(const Batch& batch) const;

 private:
  Weight frequencies_;
  float magnitude_;
};

}  // namespace skerry
