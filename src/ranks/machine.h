// How the ranks on one machine share its cores and GPUs.
#pragma once

#include <string>

#include "graph/communicator.h"
#include "graph/device.h"

namespace skerry::ranks {

// Unless told otherwise, mpirun ties each of two ranks to a single core. This gives such a rank all of mpirun's.
void widen_single_core_binding();

// Whether mpirun reads a terminal. What it passes on to the first rank always comes through a pipe.
bool launcher_reads_a_terminal();

class Seat {
 public:
  // All ranks find theirs together.
  explicit Seat(Communicator& all);

  struct Opened {
    std::shared_ptr<Device> device;
    int users;  // the ranks that share its memory
  };

  // auto and cuda give each of a machine's ranks another GPU, and 0 threads its part of the cores.
  // `named_alone` says that the other ranks were given other names.
  Opened open(std::string name, int threads, bool named_alone) const;

 private:
  int place_ = 0, on_machine_ = 0, on_cores_ = 0;
};

}  // namespace skerry::ranks
