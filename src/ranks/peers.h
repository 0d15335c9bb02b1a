#pragma once

#include <memory>
#include <vector>

#include "graph/communicator.h"

namespace skerry::ranks {

// A communicator that the host drives.
class Peers : public Communicator {
 public:
  using Copy = void (*)(void* to, const void* from, size_t bytes);

  // Once set, operands lie in a GPU's memory, which only this function reaches.
  Copy device_copy = nullptr;
};

// One for each thread of this process. Each copies the others' operands where they lie.
std::vector<std::unique_ptr<Peers>> thread_peers(int count);

}  // namespace skerry::ranks
