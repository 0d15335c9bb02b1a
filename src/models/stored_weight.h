#pragma once

#include <filesystem>
#include <functional>

#include "graph/host_tensor.h"

namespace skerry {

// The source of each weight that read_model() gives. It says enough for another process to read the same.
struct StoredWeight {
  std::filesystem::path file;
  bool with_head;
  size_t index;  // in ModelSpec::weights
  std::function<HostTensor()> read;

  HostTensor operator()() const { return read(); }
};

}  // namespace skerry
