#pragma once

#include "graph/device.h"
#include "graph/graph.h"

namespace skerry {

// A device that plans for itself, because it lies in another process or is made of several. A Plan gives it the graph.
class GraphDevice : public Device {
 public:
  // The schedule is the graph's, and says where its inputs and outputs lie. The device may replace its steps with
  // those that Program::profile() will time.
  virtual std::unique_ptr<Program> compile_graph(const Graph& graph, Schedule& schedule) = 0;

  virtual size_t ranks() const = 0;

  // What each of its ranks has loaded. Where there are several, a weight is divided and read as a graph first uses it.
  virtual std::vector<size_t> weight_bytes() const = 0;

 private:
  std::unique_ptr<Program> compile(const Schedule&) final { fail("this device compiles only whole graphs"); }
};

}  // namespace skerry
