#pragma once

#include <memory>
#include <vector>

#include "graph/variable.h"

namespace skerry {

class Graph;
struct Node;

// A value in a graph: a node's result, or a strided view of one. It is cheap to copy, and valid while its graph is.
class Tensor {
 public:
  Tensor() = default;
  Tensor(Graph& graph, int node, Type type, const Shape& shape, const Strides& strides, int64_t offset)
      : graph_(&graph), node_(node), type_(type), shape_(shape), strides_(strides), offset_(offset) {}

  explicit operator bool() const { return graph_ != nullptr; }
  bool operator==(const Tensor&) const = default;  // the same view of the same node
  Graph& graph() const { return *graph_; }
  int node() const { return node_; }
  Type type() const { return type_; }
  const Shape& shape() const { return shape_; }
  const Strides& strides() const { return strides_; }
  int64_t offset() const { return offset_; }  // in elements, from the start of the node's result

 private:
  Graph* graph_ = nullptr;
  int node_ = -1;
  Type type_ = Type::F32;
  Shape shape_;
  Strides strides_;
  int64_t offset_ = 0;
};

// Records the ops of graph/ops.h in order. It computes nothing and names no device.
class Graph {
 public:
  Graph();
  Graph(const Graph&) = delete;
  Graph& operator=(const Graph&) = delete;
  ~Graph();

  // An F32 or I32 value that the host writes before each run.
  Tensor input(Type type, const Shape& shape);
  Tensor variable(std::shared_ptr<Variable> variable);

  // Marks a value for the host to read, and returns the dense tensor to read it by. Work that leads neither to an
  // output nor to a cache is left out of plans.
  Tensor output(const Tensor& value);

  Tensor add(Node node);
  const std::vector<Node>& nodes() const { return nodes_; }

 private:
  std::vector<Node> nodes_;
};

}  // namespace skerry
