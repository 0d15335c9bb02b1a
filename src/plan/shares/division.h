// Decides what one rank computes of each node, when a graph is split by tensors.
//
// A product that reads the result of another is cut along its columns, and so leaves each rank with a term of a sum.
// From there each rank's need is followed backwards, through activations, heads and their caches, to the rows of the
// first product. Everything else is computed whole by every rank.
#pragma once

#include <map>
#include <vector>

#include "graph/node.h"
#include "plan/shares/ranges.h"

namespace skerry {

// Some indices along one axis of a tensor.
struct Cut {
  static constexpr int kWhole = -1;

  int axis = kWhole;
  Ranges indices;

  bool is_whole() const { return axis == kWhole; }
};

struct Portion {
  enum class Kind {
    whole,
    part,      // `own` of the result
    gathered,  // the same, after which the ranks join their parts
    term,      // of a sum over the ranks, from `own` of the weights
  };

  Kind kind = Kind::whole;
  Cut own;
  std::vector<Cut> needs;     // of each input
  bool stays_a_term = false;  // its one reader is linear, so the sum can wait
};

// What one graph settles for all later ones.
struct Precedents {
  std::map<const Variable*, Ranges> key_heads;  // that this rank holds of a cache or a state

  // Where pieces do not divide evenly, the ranks take turns to have more. Each kind of matrix, known by its columns
  // and pieces, evens out by itself.
  std::map<const Variable*, int64_t> turns;
  std::map<std::pair<int64_t, int64_t>, int64_t> next_turns;
};

// By node. Every rank finds the same kinds.
std::vector<Portion> divide(const Graph& graph, int rank, int ranks, Precedents& precedents);

// What each rank has of a tall matrix's rows, but that the last ranks may have fewer.
int64_t rows_for_each(int64_t rows, int ranks);

// The elements in one index of an axis.
int64_t elements_after(const Shape& shape, int axis);

}  // namespace skerry
