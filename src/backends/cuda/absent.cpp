// Stands in for the back end in a build without nvcc.
#include "backends/cuda/cuda.h"

namespace skerry {

std::shared_ptr<Device> open_cuda(int /*index*/) {
  fail("this build has no CUDA back end: put nvcc on PATH, remove the build folder and build again");
}

std::vector<int> cuda_indices() { return {}; }

}  // namespace skerry
