#pragma once

#include <memory>
#include <span>
#include <vector>

#include "graph/device.h"
#include "graph/graph.h"

namespace skerry {

// A graph's steps after fusion, with their memory assigned. Making one needs no device and loads nothing.
struct PlannedGraph {
  struct Place {
    Region region;
    size_t offset;
  };

  Schedule schedule;
  std::vector<Place> host_places;  // by node: where an input or output lies
};

PlannedGraph plan_graph(const Graph& graph, const Fusions& fusions);

// Gives a variable its memory unless it has some. It is an Error if that is on another device.
void load_variable(Variable& variable, Device& device);

// A graph compiled for a device, to be run many times. It loads the variables that are not yet there. The graph may
// be destroyed afterwards, and its tensors still name the plan's inputs and outputs.
class Plan {
 public:
  // Where the device can, it takes turns with the inputs' memory of one of its earlier plans, and the outputs' of
  // another.
  Plan(const Graph& graph, Device& device, const Plan* inputs_of = nullptr, const Plan* outputs_of = nullptr);

  // T is float, int32_t or a struct of them.
  template <class T>
  std::span<T> input(const Tensor& tensor) {
    const std::span<std::byte> bytes = input_bytes(tensor);
    return {reinterpret_cast<T*>(bytes.data()), bytes.size() / sizeof(T)};
  }

  template <class T>
  std::span<const T> output(const Tensor& tensor) {
    const std::span<const std::byte> bytes = output_bytes(tensor);
    return {reinterpret_cast<const T*>(bytes.data()), bytes.size() / sizeof(T)};
  }

  void run();
  std::vector<double> profile();  // see Program
  Program& program() { return *program_; }
  const Schedule& schedule() const { return planned_.schedule; }

 private:
  std::span<std::byte> input_bytes(const Tensor& tensor);
  std::span<const std::byte> output_bytes(const Tensor& tensor);

  PlannedGraph planned_;
  std::unique_ptr<Program> program_;
};

}  // namespace skerry
