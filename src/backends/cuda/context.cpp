#include "backends/cuda/context.h"

#include <algorithm>
#include <map>

namespace skerry::cuda {
namespace {

std::mutex& turns_of(int gpu) {
  static std::mutex guard;
  static std::map<int, std::mutex> turns;
  const std::scoped_lock lock(guard);
  return turns[gpu];
}

}  // namespace

Context::Context(int index) : index_(index), turns_(turns_of(index)) {
  activate();
  const auto attribute = [&](cudaDeviceAttr which) {
    int value = 0;
    check(cudaDeviceGetAttribute(&value, which, index), "querying the GPU");
    return value;
  };
  card_.multiprocessors = attribute(cudaDevAttrMultiProcessorCount);
  card_.shared_bytes = attribute(cudaDevAttrMaxSharedMemoryPerBlockOptin);
  // Clocks are in kHz, and memory moves data on both edges of its own.
  card_.bytes_per_second = 2e3 * attribute(cudaDevAttrMemoryClockRate) * attribute(cudaDevAttrGlobalMemoryBusWidth) / 8;
  card_.bytes_per_cycle = std::max(1, static_cast<int>(card_.bytes_per_second / 1e3 / attribute(cudaDevAttrClockRate)));
  card_.cache_bytes = attribute(cudaDevAttrL2CacheSize);
  card_.code_version = kernel_code_version();

  cudaStream_t created = nullptr;
  check(cudaStreamCreateWithFlags(&created, cudaStreamNonBlocking), "creating a stream");
  stream_.reset(created);
  counters_ = allocate_on_device(kCounters * sizeof(uint32_t), "counters");
  check(cudaMemsetAsync(counters(), 0, kCounters * sizeof(uint32_t), stream()), "clearing counters");
  const size_t tray_bytes = kTrayBytesOfABlock * card_.multiprocessors;
  tray_ = allocate_on_device(tray_bytes, "the tray");
  check(cudaMemsetAsync(tray(), kVacant & 0xff, tray_bytes, stream()), "clearing the tray");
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
