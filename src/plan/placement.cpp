#include "plan/placement.h"

#include <algorithm>
#include <set>

namespace skerry {
namespace {

// Each split takes all the work that its site can reach. No other choice leaves less for the splits after it.
Placement fill_splits(const Constraints& constraints, int site_count, int site) {
  const int count = static_cast<int>(constraints.sites.size());
  Placement placement{.split_of = std::vector(count, -1)};
  std::vector<int> waits(count);
  for (const std::vector<int>& later : constraints.after) {
    for (const int id : later) ++waits[id];
  }
  std::vector<std::set<int>> ready(site_count);
  const auto offer = [&](int id) {
    for (const int able : constraints.sites[id]) ready[able].insert(id);
  };
  for (int id = 0; id < count; ++id) {
    if (waits[id] == 0) offer(id);
  }

  const auto first_ready = [&](const std::set<int>& ids) { return ids.empty() ? count : *ids.begin(); };
  for (;;) {
    if (ready[site].empty()) {
      site = static_cast<int>(std::ranges::min_element(ready, {}, first_ready) - ready.begin());
      if (ready[site].empty()) return placement;
    }
    if (placement.site_of.empty() || placement.site_of.back() != site) placement.site_of.push_back(site);
    const int id = *ready[site].begin();
    placement.split_of[id] = static_cast<int>(placement.site_of.size()) - 1;
    for (const int able : constraints.sites[id]) ready[able].erase(id);
    for (const int later : constraints.after[id]) {
      if (--waits[later] == 0) offer(later);
    }
  }
}

// A placement's cost, kept up to date as nodes move.
class Traffic {
 public:
  // Bytes copied into splits, and then how far down the list of sites the nodes are.
  using Cost = std::pair<int64_t, int64_t>;

  Traffic(const Draft& draft, Placement& placement) : draft_(draft), placement_(placement), reads_(draft.size()) {
    for (int id = 0; id < draft.size(); ++id) {
      for (const int reader : draft.readers(id)) ++reads_[id][placement.split_of[reader]];
    }
  }

  // Since the start.
  Cost change() const { return change_; }

  void move(int id, int to) {
    const int from = placement_.split_of[id];
    change_.second += placement_.site_of[to] - placement_.site_of[from];
    change_.first -= copied_bytes(id);
    placement_.split_of[id] = to;
    change_.first += copied_bytes(id);
    for (const Tensor& input : draft_.node(id).inputs) {
      std::map<int, int>& reads = reads_[input.node()];
      change_.first -= copied_bytes(input.node());
      if (--reads[from] == 0) reads.erase(from);
      ++reads[to];
      change_.first += copied_bytes(input.node());
    }
  }

 private:
  int64_t copied_bytes(int id) const {
    const Node& node = draft_.node(id);
    if (variable_of(node)) return 0;
    const size_t copies = reads_[id].size() - reads_[id].count(placement_.split_of[id]);
    return static_cast<int64_t>(copies * byte_size(node.type, node.shape.elements()));
  }

  const Draft& draft_;
  Placement& placement_;
  std::vector<std::map<int, int>> reads_;  // by node, and then by the split that reads it
  Cost change_;
};

}  // namespace

Placement find_splits(const Constraints& constraints, int site_count) {
  Placement best = fill_splits(constraints, site_count, 0);
  for (int first = 1; first < site_count; ++first) {
    Placement other = fill_splits(constraints, site_count, first);
    if (other.site_of.size() < best.site_of.size()) best = std::move(other);
  }
  return best;
}

// Every node starts as early as it can. From the end of a split backwards, each node that can moves on to its first
// reader, and the moves after the cheapest point are undone.
void narrow_boundaries(const Draft& draft, const Constraints& constraints, Placement& placement) {
  std::vector<std::vector<int>> members(placement.site_of.size());
  for (int id = draft.size() - 1; id >= 0; --id) {
    const bool may_wait = !constraints.after[id].empty() && !constraints.early[id];
    if (placement.split_of[id] >= 0 && may_wait) members[placement.split_of[id]].push_back(id);
  }
  Traffic traffic(draft, placement);
  for (int split = static_cast<int>(members.size()) - 1; split >= 0; --split) {
    std::vector<int> moved;
    Traffic::Cost best = traffic.change();
    for (const int id : members[split]) {
      const auto split_of = [&](int node) { return placement.split_of[node]; };
      const int to = split_of(std::ranges::min(constraints.after[id], {}, split_of));
      if (to == split || std::ranges::count(constraints.sites[id], placement.site_of[to]) == 0) continue;
      traffic.move(id, to);
      moved.push_back(id);
      if (traffic.change() >= best) continue;
      best = traffic.change();
      moved.clear();
    }
    for (const int id : moved) traffic.move(id, split);
  }
}

}  // namespace skerry
