#include "plan/splits.h"

#include <fmt/format.h>

#include <algorithm>
#include <set>

#include "plan/passes.h"
#include "plan/placement.h"
#include "plan/rewrites.h"

namespace skerry {
namespace {

// Writes each split's nodes into a graph of its own, which is then planned like any other.
class Cutter {
 public:
  Cutter(const Draft& draft, const Constraints& constraints, const Placement& placement, const Watch& watch,
         const Homes& homes)
      : draft_(draft), constraints_(constraints), placement_(placement), watch_(watch), homes_(homes) {}

  SplitGraph cut() && {
    cut_.splits.resize(std::max<size_t>(placement_.site_of.size(), 1));
    cut_.locations.resize(draft_.size());
    std::vector<std::vector<int>> members(cut_.splits.size());
    for (int id = 0; id < draft_.size(); ++id) {
      if (draft_.is_pending(id)) members[placement_.split_of[id]].push_back(id);
    }
    for (int split = 0; split < std::ssize(placement_.site_of); ++split) {
      cut_.splits[split].site = placement_.site_of[split];
      for (const int id : members[split]) add(id, split);
    }
    // The host may write an input that nothing reads, and read an output that is empty.
    for (int id = 0; id < draft_.size(); ++id) {
      const Node& node = draft_.node(id);
      if (cut_.locations[id].split < 0 && (node.is<Node::Input>() || node.is_output)) bring(id, 0);
    }
    return std::move(cut_);
  }

 private:
  void add(int id, int index) {
    Split& split = cut_.splits[index];
    Node node = draft_.node(id);
    for (Tensor& input : node.inputs) {
      const int source = bring(input.node(), index).node();
      input = Tensor(*split.graph, source, input.type(), input.shape(), input.strides(), input.offset());
    }
    const Intermediate what{id, watch_ ? label(lower(draft_, id)) : "", node.type, node.shape};
    const bool watched = watch_ && watch_(what);
    const auto is_elsewhere = [&](int reader) { return placement_.split_of[reader] != index; };
    const bool is_result = node.is_output || watched;
    split.has_caches |= std::ranges::any_of(node.inputs, [](const Tensor& input) { return is_mutable(use_of(input)); });
    node.is_output = is_result || std::ranges::any_of(draft_.readers(id), is_elsewhere);
    const Tensor result = present_[{id, index}] = split.graph->add(std::move(node));
    cut_.locations[id] = {index, result};
    if (is_result) split.results.push_back(result.node());
    if (watched) split.watched.push_back({what, result});
  }

  // The node's value within a split.
  Tensor bring(int id, int index) {
    Tensor& present = present_[{id, index}];
    if (present) return present;
    Split& split = cut_.splits[index];
    const Node& node = draft_.node(id);
    if (const auto variable = variable_of(node)) return present = split.graph->variable(on_site(variable, split.site));
    present = split.graph->add({Node::Input{}, {}, node.type, node.shape});
    Location& origin = cut_.locations[id];
    if (origin.split < 0) {
      origin = {index, present};
    } else if (node.shape.elements() > 0) {
      split.copies.push_back({origin, node.is<Node::Input>(), present});
    }
    return present;
  }

  // Only caches change, so a site can load any other variable again from its source.
  std::shared_ptr<Variable> on_site(const std::shared_ptr<Variable>& variable, int site) {
    if (constraints_.homes.at(variable.get()) == site) {
      const auto home = homes_.find(variable.get());
      return home != homes_.end() && home->second.stand_in ? home->second.stand_in : variable;
    }
    std::shared_ptr<Variable>& twin = twins_[{variable.get(), site}];
    if (!twin) twin = unloaded_copy(*variable);
    return twin;
  }

  const Draft& draft_;
  const Constraints& constraints_;
  const Placement& placement_;
  const Watch& watch_;
  const Homes& homes_;
  SplitGraph cut_;
  std::map<std::pair<int, int>, Tensor> present_;  // by node and split
  std::map<std::pair<const Variable*, int>, std::shared_ptr<Variable>> twins_;
};

std::vector<std::string> departures(const Draft& draft, const Constraints& constraints, const Placement& placement,
                                    std::span<const Site> sites) {
  std::set<std::string> causes, followers;
  for (int id = 0; id < draft.size(); ++id) {
    if (!draft.is_pending(id)) continue;
    const int site = placement.site_of[placement.split_of[id]];
    if (!constraints.refusals[id].empty()) {
      causes.insert(fmt::format("{}. It runs on {}", constraints.refusals[id], sites[site].name));
    } else if (!constraints.chosen[site]) {
      followers.insert(label(lower(draft, id)));
    }
  }
  std::vector<std::string> sentences(causes.begin(), causes.end());
  if (followers.empty()) return sentences;
  // Work moves only beside some that was refused, so the two make one report.
  if (sentences.empty()) sentences.push_back(fmt::format("Work leaves {}", sites[0].name));
  sentences.back() += ". To save splits and copies, these go too:";
  for (const std::string& op : followers) sentences.back() += (op == *followers.begin() ? " " : ", ") + op;
  return sentences;
}

SplitGraph cut_graph(const Graph& graph, std::span<const Site> sites, const Watch& watch, const Homes& homes) {
  const Draft draft(graph);
  const Constraints constraints = find_constraints(draft, sites, homes);
  Placement placement = find_splits(constraints, static_cast<int>(sites.size()));
  narrow_boundaries(draft, constraints, placement);
  SplitGraph cut = Cutter(draft, constraints, placement, watch, homes).cut();
  cut.departures = departures(draft, constraints, placement, sites);
  return cut;
}

SplitGraph rewrite_and_cut(const Graph& graph, std::span<const Site> sites, const Homes& homes) {
  const Rewritten shared = share_experts(graph, homes), repeated = repeat_norms(shared.graph, shared.homes);
  SplitGraph cut = cut_graph(repeated.graph, sites, {}, repeated.homes);
  std::vector<Location> locations;
  locations.reserve(shared.ids.size());
  for (const int id : shared.ids) locations.push_back(cut.locations[repeated.ids[id]]);
  cut.locations = std::move(locations);
  return cut;
}

}  // namespace

std::shared_ptr<Variable> unloaded_copy(const Variable& variable) {
  return std::make_shared<Variable>(
      Variable{variable.name, variable.type, variable.shape, variable.use, variable.source});
}

Site Site::of(const Device& device) {
  return {device.info().name, device.fusions(), device.id(), [&](const Step& step) { return device.refusal(step); }};
}

size_t Split::copied_bytes() const {
  size_t bytes = 0;
  for (const Copy& copy : copies) bytes += byte_size(copy.to.type(), copy.to.shape().elements());
  return bytes;
}

SplitGraph split_graph(const Graph& graph, std::span<const Site> sites, const Watch& watch, const Homes& homes) {
  require(!sites.empty(), "a plan needs a device, but got none");
  const bool may_rewrite = sites.size() > 1 && !homes.empty() && !watch;
  SplitGraph cut = may_rewrite ? rewrite_and_cut(graph, sites, homes) : cut_graph(graph, sites, watch, homes);
  cut.source = &graph;
  return cut;
}

}  // namespace skerry
