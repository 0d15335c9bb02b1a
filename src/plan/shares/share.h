// One rank's share of graphs that are split by tensors. See division.h for how it is chosen.
#pragma once

#include <map>
#include <memory>

#include "graph/communicator.h"
#include "plan/shares/division.h"

namespace skerry {

// All ranks give theirs the same graphs in the same order. It needs no device and loads nothing.
class Share {
 public:
  explicit Share(Communicator& communicator) : communicator_(communicator) {}

  // Writes this rank's work into an empty graph, whose inputs lie in memory as the whole one's do. On the first rank
  // so do its outputs, and the other ranks have none.
  void build(const Graph& whole, Graph& part);

  // The variable that holds these indices of another, for this graph and later ones.
  std::shared_ptr<Variable> piece(const std::shared_ptr<Variable>& whole, const Cut& cut);

  std::vector<std::shared_ptr<Variable>> pieces_of(const Variable& whole) const;
  void forget(const Variable& whole);

 private:
  using Pieces = std::map<std::pair<int, Ranges>, std::shared_ptr<Variable>>;

  Communicator& communicator_;
  Precedents precedents_;
  std::map<const Variable*, Pieces> pieces_;
};

}  // namespace skerry
