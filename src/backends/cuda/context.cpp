#include "backends/cuda/context.h"

namespace skerry::cuda {

Context::Context(int index) : index_(index) {
  activate();
  check(cudaDeviceGetAttribute(&card_.multiprocessors, cudaDevAttrMultiProcessorCount, index), "querying the GPU");
  check(cudaDeviceGetAttribute(&card_.shared_bytes, cudaDevAttrMaxSharedMemoryPerBlockOptin, index),
        "querying the GPU");
  card_.code_version = kernel_code_version();

  cudaStream_t created = nullptr;
  check(cudaStreamCreateWithFlags(&created, cudaStreamNonBlocking), "creating a stream");
  stream_.reset(created);
  counters_ = allocate_on_device(kCounters * sizeof(uint32_t), "counters");
  check(cudaMemsetAsync(counters(), 0, kCounters * sizeof(uint32_t), stream()), "clearing counters");
}

void Context::activate() const { check(cudaSetDevice(index_), "selecting the GPU"); }

std::byte* Context::scratch(size_t bytes) {
  if (bytes > scratch_bytes_) {
    scratch_.reset();
    scratch_bytes_ = 0;
    scratch_ = allocate_on_device(bytes, "working memory");
    scratch_bytes_ = bytes;
  }
  return scratch_.get();
}

}  // namespace skerry::cuda
