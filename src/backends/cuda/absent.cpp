// Stands in for the back end in a build without nvcc.
#include "backends/cuda/collectives.h"
#include "backends/cuda/cuda.h"

namespace skerry {

std::shared_ptr<Device> open_cuda(int /*index*/) {
  fail("this build has no CUDA back end: put nvcc on PATH, remove the build folder and build again");
}

std::vector<int> cuda_indices() { return {}; }

std::unique_ptr<Communicator> join_by_nccl(int /*index*/, Communicator& /*hosts*/) { return nullptr; }

void copy_with_cuda(void* /*to*/, const void* /*from*/, size_t /*bytes*/) { fail("this build has no CUDA back end"); }

}  // namespace skerry
