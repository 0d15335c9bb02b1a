#pragma once

#include <string>
#include <vector>

#include "backends/metal/driver.h"
#include "metal/simulator/threads.h"

namespace skerry::metal::simulator {

struct CompiledKernel final : Pipeline {
  int max_threads() const override { return thread_limit; }

  std::string name;
  Entry* entry = nullptr;
  std::vector<int> buffers;  // the indices that it declares
  bool has_threadgroup_memory = false;
  int thread_limit = 0;
};

// Compiles with clang against the headers in include/, or finds the result of the same text in the build's cache.
std::unique_ptr<CompiledKernel> compile_kernel(const std::string& source, const std::string& kernel, Language language);

}  // namespace skerry::metal::simulator
