#pragma once

#include <map>
#include <span>
#include <vector>

#include "graph/node.h"
#include "plan/plan.h"

namespace skerry {

// A graph on its way to a schedule. Passes turn its pending nodes into steps, the fusing ones first. Every result has
// memory of its own until pack_scratch, so a pass that divides the steps among devices can still come between.
class Draft {
 public:
  // Only nodes that lead to an output, a cache or another rank, and have elements, start as pending.
  explicit Draft(const Graph& graph);

  int size() const { return static_cast<int>(nodes_.size()); }
  const Node& node(int id) const { return nodes_[id]; }
  bool is_pending(int id) const { return states_[id].pending; }

  // The live nodes that read this one, in order, once for each read.
  std::span<const int> readers(int id) const { return states_[id].readers; }

  // Whether a step that holds this many of the node's readers can do without its result.
  bool can_absorb(int id, size_t reads = 1) const { return !node(id).is_output && readers(id).size() == reads; }

  Operand operand(const Tensor& tensor) const;
  Operand result(int id) const;

  // Marks a node as computed by some step.
  void cover(int id) { states_[id].pending = false; }

  // Puts a step where a node stood: after all that it reads, and no later than any node whose result it writes.
  void place(int id, Step step) { steps_.emplace(id, std::move(step)); }

  PlannedGraph finish() &&;

 private:
  struct State {
    bool pending = false;
    std::vector<int> readers;
    Region region = Region::none;
    size_t offset = 0;
  };

  void find_live_nodes();
  void assign_memory();

  std::span<const Node> nodes_;
  std::vector<State> states_;
  std::map<int, Step> steps_;
  Schedule schedule_;
};

}  // namespace skerry
