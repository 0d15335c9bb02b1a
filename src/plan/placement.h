// Decides where each node of a graph runs, and in which split. It needs no device and loads nothing.
#pragma once

#include <functional>
#include <map>
#include <span>
#include <string>
#include <vector>

#include "graph/device.h"
#include "plan/draft.h"
#include "plan/splits.h"

namespace skerry {

// What is fixed before any choice is made.
struct Constraints {
  std::vector<std::vector<int>> sites;  // by node: where it may run, best first. Empty for one that is not computed
  std::vector<std::vector<int>> after;  // by node: those that must wait for it
  std::vector<std::string> refusals;    // by node: why it is not on the site that would be its own
  std::vector<bool> early;              // by node: it is a helper's work, which must start before the other site's does
  std::map<const Variable*, int> homes;
  std::vector<bool> chosen;  // by site: the first, and those on which the user put a variable
};

Constraints find_constraints(const Draft& draft, std::span<const Site> sites, const Homes& homes);

struct Placement {
  std::vector<int> split_of;  // by node; -1 for one that is not computed
  std::vector<int> site_of;   // by split
};

// The fewest splits there can be on two sites, and few on more.
Placement find_splits(const Constraints& constraints, int site_count);

// Moves each boundary between splits to where the fewest bytes cross it.
void narrow_boundaries(const Draft& draft, const Constraints& constraints, Placement& placement);

// Null for any other node.
inline std::shared_ptr<Variable> variable_of(const Node& node) {
  const auto* variable = std::get_if<std::shared_ptr<Variable>>(&node.op);
  return variable == nullptr ? nullptr : *variable;
}

}  // namespace skerry
