#pragma once

#include <vector>

#include "backends/cuda/runtime.h"

namespace skerry::cuda {

// The copies at one end of a program, between any of the host, the card and its peers.
class Transfer {
 public:
  struct Copy {
    std::byte* to;
    const std::byte* from;
    size_t bytes;
  };

  Transfer() = default;

  // With `by_kernel`, the card can address all of them, and each is whole multiples of kTensorAlignment. A few bytes
  // then go in one kernel, since each turn of the copy engine costs a stream several microseconds.
  Transfer(std::vector<Copy> copies, bool by_kernel, cudaStream_t stream);

  void queue(cudaStream_t stream) const;

 private:
  std::vector<Copy> copies_;
  DeviceMemory pieces_;
  int piece_count_ = 0;
};

}  // namespace skerry::cuda
