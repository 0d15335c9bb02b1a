// The few calls that Skerry makes of Open MPI, which is loaded on demand. Any thread may make them.
#pragma once

#include <span>

#include "base/shared_library.h"
#include "ranks/peers.h"

namespace skerry::ranks {

// By MPI's own default, a call that fails ends the job with a message.
class OpenMpi {
 public:
  OpenMpi();
  void finish() const;

  int rank() const { return rank_; }
  int size() const { return size_; }

  void send(int to, std::span<const std::byte> bytes) const;
  void receive(int from, std::span<std::byte> bytes) const;

  // For a small message that may be long in coming. MPI alone would spin.
  void await(int from, std::span<std::byte> bytes) const;

  void run(Collective kind, const float* in, float* out, size_t count) const;

  // All the ranks.
  std::unique_ptr<Peers> peers() const;

 private:
  SharedLibrary library_;
  void *world_, *byte_, *float_, *sum_;  // handles, which in Open MPI are the addresses of its objects
  int rank_ = 0, size_ = 0;
};

}  // namespace skerry::ranks
