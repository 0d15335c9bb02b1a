// Cuts a graph into runs of work on one device each. It needs no device and loads nothing.
#pragma once

#include <functional>
#include <map>
#include <memory>
#include <span>
#include <string>
#include <vector>

#include "graph/device.h"
#include "graph/graph.h"

namespace skerry {

// What placement knows of a device.
struct Site {
  std::string name;
  Fusions fusions;
  uint64_t device_id = 0;                           // 0 for a device that is absent
  std::function<std::string(const Step&)> refusal;  // see Device; empty for one that runs everything

  static Site of(const Device& device);
};

// Where a variable lives, whether or not it is loaded.
struct Home {
  int site = 0;
  std::shared_ptr<Variable> stand_in;  // if any, takes the variable's place there
  bool keeps_results = false;          // what is computed from it stays there too, up to its sum with something else

  // For experts: another site, which takes a part of the work while this one has the rest.
  struct Helper {
    int site = 0;
    std::shared_ptr<Variable> stand_in;
    int64_t choices = 0;  // the first so many of each token's
    int64_t experts = 0;  // or else every choice of the first so many experts
  } helper;
};

using Homes = std::map<const Variable*, Home>;

// One that another device can load again from the same source.
std::shared_ptr<Variable> unloaded_copy(const Variable& variable);

// The whole, dense result of an op. Views of it, such as a reshape, share its node.
struct Intermediate {
  int node;  // as Tensor::node() gives it
  std::string op;
  Type type;
  Shape shape;
};

// Says which results a user wants to see. Those are neither fused away nor overwritten.
using Watch = std::function<bool(const Intermediate&)>;

// A node's value within one split's graph.
struct Location {
  int split = -1;
  Tensor tensor;
};

struct Split {
  struct Copy {
    Location from;  // an output of an earlier split, or an input that an earlier split also reads
    bool from_input;
    Tensor to;
  };
  struct Watched {
    Intermediate what;
    Tensor tensor;
  };

  int site = 0;
  std::unique_ptr<Graph> graph = std::make_unique<Graph>();
  std::vector<Copy> copies;  // to make before it runs
  std::vector<Watched> watched;
  std::vector<int> results;  // the nodes of its graph that the user may read
  bool has_caches = false;

  size_t copied_bytes() const;
};

struct SplitGraph {
  std::vector<Split> splits;            // in order; at least one
  std::vector<Location> locations;      // by node of the whole graph
  std::vector<std::string> departures;  // a sentence for each kind of work that left its device, with the reason
  const Graph* source = nullptr;        // only to recognise its tensors
};

// The first site is the chosen one. An op runs where its variables live, and a variable that lives nowhere yet goes to
// the first site that runs its first reader. Other ops go wherever they cause the fewest splits, and then the fewest
// bytes of copies. A site that was not chosen and holds no variable gets only what the others refuse, and the
// elementwise and row work beside that. An op that no site runs is an Error.
SplitGraph split_graph(const Graph& graph, std::span<const Site> sites, const Watch& watch = {},
                       const Homes& homes = {});

}  // namespace skerry
