// Owners of the CUDA runtime's resources.
#pragma once

#include <cuda_runtime_api.h>

#include <cstddef>
#include <memory>
#include <string_view>
#include <type_traits>

namespace skerry::cuda {

// Throws an Error that says what was being done.
void check(cudaError_t status, std::string_view doing);

template <auto kDestroy>
struct Destroyer {
  template <class T>
  void operator()(T* handle) const {
    kDestroy(handle);
  }
};

template <class Handle, auto kDestroy>
using Owned = std::unique_ptr<std::remove_pointer_t<Handle>, Destroyer<kDestroy>>;

using DeviceMemory = Owned<std::byte*, cudaFree>;
using Stream = Owned<cudaStream_t, cudaStreamDestroy>;
using Event = Owned<cudaEvent_t, cudaEventDestroy>;

// Zeroed, and pinned unless SKERRY_CUDA_NO_PINNED is set.
using HostMemory = std::unique_ptr<std::byte, void (*)(std::byte*)>;

// Given a stream, it packs allocations closely and is ready only for that stream.
DeviceMemory allocate_on_device(size_t bytes, std::string_view purpose, cudaStream_t stream = nullptr);
HostMemory allocate_on_host(size_t bytes);
Event create_event();

}  // namespace skerry::cuda
