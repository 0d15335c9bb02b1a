#pragma once

#include <memory>

#include "graph/communicator.h"

namespace skerry {

// All ranks call it together, each with its GPU. `hosts` joins them through host memory. They all get null unless each
// has NCCL and a card of its own.
std::unique_ptr<Communicator> join_by_nccl(int index, Communicator& hosts);

// Between any two of the host and the GPUs. It returns when the bytes are there.
void copy_with_cuda(void* to, const void* from, size_t bytes);

}  // namespace skerry
