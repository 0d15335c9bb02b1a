#include "backends/cuda/runtime.h"

#include <algorithm>
#include <cstring>

#include "base/error.h"
#include "base/settings.h"

namespace skerry::cuda {

void check(cudaError_t status, std::string_view doing) {
  if (status == cudaSuccess) return;
  cudaGetLastError();
  fail("CUDA failed while {}: {}", doing, cudaGetErrorString(status));
}

DeviceMemory allocate_on_device(size_t bytes, std::string_view purpose, cudaStream_t stream) {
  void* memory = nullptr;
  const size_t size = std::max<size_t>(bytes, 1);
  const cudaError_t status = stream != nullptr ? cudaMallocAsync(&memory, size, stream) : cudaMalloc(&memory, size);
  if (status == cudaErrorMemoryAllocation) {
    cudaGetLastError();
    size_t free = 0, total = 0;
    cudaMemGetInfo(&free, &total);
    fail(
        "out of GPU memory: {} needs {} MiB, and {} of {} MiB are free. Try a smaller -c, a smaller model or "
        "--device cpu",
        purpose, (bytes >> 20) + 1, free >> 20, total >> 20);
  }
  check(status, "allocating memory");
  return DeviceMemory(static_cast<std::byte*>(memory));
}

HostMemory allocate_on_host(size_t bytes) {
  if (settings().cuda_no_pinned) return {new std::byte[bytes](), [](std::byte* memory) { delete[] memory; }};
  void* pinned = nullptr;
  check(cudaMallocHost(&pinned, std::max<size_t>(bytes, 1)), "pinning host memory (SKERRY_CUDA_NO_PINNED=1 avoids it)");
  std::memset(pinned, 0, bytes);
  return {static_cast<std::byte*>(pinned), [](std::byte* memory) { cudaFreeHost(memory); }};
}

Event create_event() {
  cudaEvent_t event = nullptr;
  check(cudaEventCreate(&event), "creating an event");
  return Event(event);
}

}  // namespace skerry::cuda
