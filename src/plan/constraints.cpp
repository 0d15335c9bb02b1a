#include <fmt/format.h>

#include <algorithm>
#include <optional>
#include <utility>

#include "plan/passes.h"
#include "plan/placement.h"

namespace skerry {
namespace {

// One pass over its data costs about as much as the copy that moving it can save.
bool is_light(const Node& node) {
  return node.is<MapOp>() || node.is<MoveOp>() || node.is<RowOp>() || node.is<CastOp>();
}

// Caches come first, since they cannot be copied, and then the largest.
std::vector<std::shared_ptr<Variable>> variables_by_weight(const Draft& draft, int id) {
  std::vector<std::shared_ptr<Variable>> found;
  for (const Tensor& input : draft.node(id).inputs) {
    if (auto variable = variable_of(draft.node(input.node()))) found.push_back(std::move(variable));
  }
  std::ranges::stable_sort(found, std::greater(), [](const std::shared_ptr<Variable>& variable) {
    return std::pair(is_mutable(variable->use), byte_size(variable->type, variable->shape.elements()));
  });
  return found;
}

class Finder {
 public:
  Finder(const Draft& draft, std::span<const Site> sites, const Homes& given)
      : draft_(draft), sites_(sites), given_(given) {
    found_.sites.resize(draft.size());
    found_.after.resize(draft.size());
    found_.refusals.resize(draft.size());
    found_.early.resize(draft.size());
    found_.chosen.resize(sites.size());
    found_.chosen[0] = true;
  }

  Constraints find() && {
    for (int id = 0; id < draft_.size(); ++id) {
      if (const auto variable = variable_of(draft_.node(id)); variable && !draft_.readers(id).empty()) {
        find_home(*variable);
      }
    }
    for (int id = 0; id < draft_.size(); ++id) {
      if (!draft_.is_pending(id)) continue;
      const auto variables = variables_by_weight(draft_, id);
      choose_sites(id, variables);
      found_.after[id].assign(draft_.readers(id).begin(), draft_.readers(id).end());
      for (const auto& variable : variables) use(id, *variable);
    }
    return std::move(found_);
  }

 private:
  void find_home(const Variable& variable) {
    if (const auto home = given_.find(&variable); home != given_.end()) {
      found_.chosen[found_.homes[&variable] = home->second.site] = true;
      return;
    }
    if (variable.device_id == 0) return;
    const auto site = std::ranges::find(sites_, variable.device_id, &Site::device_id);
    require(site != sites_.end(), "{} lives on a device that this plan was not given", variable.name);
    found_.homes[&variable] = static_cast<int>(site - sites_.begin());
    found_.chosen[site - sites_.begin()] = true;
  }

  void choose_sites(int id, std::span<const std::shared_ptr<Variable>> variables) {
    const Step step = lower(draft_, id);
    const auto housed = std::ranges::find_if(variables, [&](const auto& v) { return found_.homes.contains(v.get()); });
    const int own = housed == variables.end() ? 0 : found_.homes[housed->get()];
    std::vector<int> able, able_and_chosen;
    for (int site = 0; site < std::ssize(sites_); ++site) {
      const std::string reason = sites_[site].refusal ? sites_[site].refusal(step) : "";
      if (reason.empty()) able.push_back(site);
      if (reason.empty() && found_.chosen[site]) able_and_chosen.push_back(site);
      if (!reason.empty() && site == own) {
        found_.refusals[id] = fmt::format("{} cannot run {}: {}", sites_[site].name, label(step), reason);
      }
    }
    require(!able.empty(), "{}", found_.refusals[id]);
    const std::optional<int> keeper = find_keeper(id), norm = site_of_norm(id), preferred = norm ? norm : keeper;
    if (!variables.empty()) {
      found_.sites[id] = {found_.refusals[id].empty() ? own : able.front()};
    } else if (preferred && std::ranges::count(able, *preferred) > 0) {
      found_.sites[id] = {*preferred};
    } else {
      found_.sites[id] = is_light(draft_.node(id)) || able_and_chosen.empty() ? able : able_and_chosen;
    }
  }

  // See Home::keeps_results.
  std::optional<int> find_keeper(int id) {
    std::optional<int> keeper;
    for (const Tensor& input : draft_.node(id).inputs) {
      const std::shared_ptr<Variable> variable = variable_of(draft_.node(input.node()));
      if (const auto home = given_.find(variable.get()); home != given_.end()) {
        keeper = home->second.keeps_results ? std::optional(home->second.site) : std::nullopt;
        break;
      }
      if (!keeper) keeper = keepers_[input.node()];
    }
    const auto is_kept = [&](const Tensor& input) { return keepers_[input.node()].has_value(); };
    const Node& node = draft_.node(id);
    const bool joins =
        node.portable_op<MapOp, portable::Add>() != nullptr && !std::ranges::all_of(node.inputs, is_kept);
    if (!joins) keepers_[id] = keeper;
    found_.early[id] = !joins && keeper;
    return keeper;
  }

  // A norm stays with its weight, so that the two can be fused.
  std::optional<int> site_of_norm(int id) const {
    if (draft_.node(id).portable_op<RowOp, portable::RmsNorm>() == nullptr || draft_.readers(id).size() != 1) return {};
    const auto variables = variables_by_weight(draft_, draft_.readers(id)[0]);
    const auto home = variables.empty() ? given_.end() : given_.find(variables[0].get());
    return home == given_.end() ? std::nullopt : std::optional(home->second.site);
  }

  void use(int id, const Variable& variable) {
    const int site = found_.sites[id].front(), home = found_.homes.try_emplace(&variable, site).first->second;
    if (!is_mutable(variable.use)) return;
    require(home == site, "the cache {} lives on {}, and cannot follow its op to {}. {}", variable.name,
            sites_[home].name, sites_[site].name, found_.refusals[id]);
    // Ops that write one cache keep their order, although no tensor passes between them.
    int& last = last_user_.try_emplace(&variable, id).first->second;
    if (last != id) found_.after[std::exchange(last, id)].push_back(id);
  }

  const Draft& draft_;
  std::span<const Site> sites_;
  const Homes& given_;
  std::map<int, std::optional<int>> keepers_;  // by node
  Constraints found_;
  std::map<const Variable*, int> last_user_;
};

}  // namespace

Constraints find_constraints(const Draft& draft, std::span<const Site> sites, const Homes& homes) {
  return Finder(draft, sites, homes).find();
}

}  // namespace skerry
