// Says how much of the work on the host's weights a GPU takes, by reading them over the bus while the CPU has the rest.
#pragma once

#include <cstdint>

namespace skerry {

// A layer's experts, or its dense MLP, which counts as one expert that every token uses.
struct HostMatrices {
  int64_t experts = 1, used = 1;
  int64_t width = 0;              // of the residual stream
  double bytes = 0, weights = 0;  // of them all
};

// The two sides round differently, so the share decides bits. It follows from these few figures, and never from a
// step's own time.
struct BusShare {
  double bytes_per_second = 0;  // of the bus; 0 leaves all to the CPU
  int threads = 1;              // the CPU's
  bool pinned = true;           // otherwise the CPU must feed the bus, and cannot work meanwhile

  // Of each token's choices, in a step of few tokens.
  int64_t fetched_choices(const HostMatrices& matrices, int64_t tokens) const;

  // Of the experts, in a larger step: from none to all.
  int64_t streamed_experts(const HostMatrices& matrices, int64_t tokens) const;
};

// The nearest speed that some generation and width of PCIe gives. They are a factor of two apart, so that a
// measurement's noise changes nothing.
double nominal_bus_speed(double measured);

}  // namespace skerry
