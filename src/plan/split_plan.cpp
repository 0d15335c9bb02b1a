#include "plan/split_plan.h"

#include <fmt/format.h>

#include <algorithm>
#include <mutex>
#include <set>

#include "base/bytes.h"
#include "base/log.h"
#include "graph/relay.h"
#include "plan/describe.h"
#include "plan/lenders.h"

namespace skerry {
namespace {

void report_once(const std::string& sentence) {
  static std::mutex mutex;
  static std::set<std::string> reported;
  const std::lock_guard lock(mutex);
  if (reported.insert(sentence).second) log(LogLevel::warn, "{}", sentence);
}

}  // namespace

std::vector<Site> sites_of(const Devices& devices) {
  std::vector<Site> sites;
  for (const std::shared_ptr<Device>& device : devices) {
    require(device != nullptr, "a plan's device is missing");
    sites.push_back(Site::of(*device));
  }
  return sites;
}

SplitPlan::SplitPlan(const Graph& graph, const Devices& devices, const Watch& watch)
    : SplitPlan(split_graph(graph, sites_of(devices), watch), devices) {}

SplitPlan::SplitPlan(SplitGraph graph, const Devices& devices) : graph_(std::move(graph)), devices_(devices) {
  std::ranges::for_each(graph_.departures, report_once);
  const std::vector<Lenders> lenders = find_lenders(graph_.splits);
  const auto plan_at = [&](int index) { return index < 0 ? nullptr : &plans_[index]; };
  plans_.reserve(graph_.splits.size());
  for (const Split& split : graph_.splits) {
    const auto [inputs, outputs] = lenders[plans_.size()];
    plans_.emplace_back(*split.graph, *devices.at(split.site), plan_at(inputs), plan_at(outputs));
  }
  std::map<const std::byte*, size_t> regions;  // a borrower's is never the larger
  for (Plan& plan : plans_) {
    regions.emplace(plan.program().inputs().data(), plan.schedule().input_bytes);
    regions.emplace(plan.program().outputs().data(), plan.schedule().output_bytes);
  }
  for (const auto& [start, bytes] : regions) host_bytes_ += bytes;
  connect();
}

void SplitPlan::connect() {
  const size_t count = plans_.size();
  const auto relay = [&](size_t index) { return dynamic_cast<Relay*>(&plans_[index].program()); };
  host_copies_.resize(count);
  std::vector<std::vector<Relay::Link>> links(count);
  std::vector<std::map<int, Relay::Bytes>> kept(count);  // by node
  std::set<std::pair<int, int>> read_by_host;            // splits and nodes
  for (size_t index = 0; index < count; ++index) {
    for (const int node : graph_.splits[index].results) read_by_host.emplace(index, node);
    for (const auto& [from, from_input, to] : graph_.splits[index].copies) {
      Plan &origin = plans_[from.split], &plan = plans_[index];
      const std::span<const std::byte> source =
          from_input ? origin.input<std::byte>(from.tensor) : origin.output<std::byte>(from.tensor);
      std::byte* target = plan.input<std::byte>(to).data();
      if (relay(index) == nullptr || relay(from.split) == nullptr || !relay(index)->reaches(*relay(from.split))) {
        host_copies_[index].push_back({source, target});
        read_by_host.emplace(from.split, from.tensor.node());
        continue;
      }
      const size_t offset =
          source.data() - (from_input ? origin.program().inputs().data() : origin.program().outputs().data());
      const Relay::Bytes place{static_cast<size_t>(target - plan.program().inputs().data()), source.size()};
      links[index].push_back({relay(from.split), from_input ? Region::inputs : Region::outputs, offset, place});
      if (!from_input) kept[from.split][from.tensor.node()] = {offset, source.size()};
    }
  }
  for (size_t index = 0; index < count && count > 1; ++index) {
    std::vector<Relay::Bytes> unread;
    for (const auto& [node, bytes] : kept[index]) {
      if (!read_by_host.contains({index, node})) unread.push_back(bytes);
    }
    if (relay(index) != nullptr) relay(index)->connect(links[index], unread);
  }
}

void SplitPlan::copy_into(size_t index) {
  for (const auto& [from, to] : host_copies_[index]) copy_bytes(from, to);
}

void SplitPlan::run_split(size_t index) {
  copy_into(index);
  plans_[index].run();
}

void SplitPlan::run(const Observer& observer) {
  for (size_t index = 0; index < plans_.size(); ++index) {
    run_split(index);
    if (!observer) continue;
    for (const auto& [what, tensor] : graph_.splits[index].watched) {
      observer(what, plans_[index].output<std::byte>(tensor));
    }
  }
}

std::vector<double> SplitPlan::profile() {
  std::vector<double> seconds;
  for (size_t index = 0; index < plans_.size(); ++index) {
    copy_into(index);
    std::ranges::copy(plans_[index].profile(), std::back_inserter(seconds));
  }
  return seconds;
}

std::vector<const Step*> SplitPlan::steps() const {
  std::vector<const Step*> all;
  for (const Plan& plan : plans_) {
    for (const Step& step : plan.schedule().steps) all.push_back(&step);
  }
  return all;
}

std::string SplitPlan::describe() const {
  std::string text;
  for (size_t index = 0; index < plans_.size(); ++index) {
    const Split& split = graph_.splits[index];
    text += skerry::describe(split, index, devices_[split.site]->info().name, plans_[index].schedule()) + "\n";
    text += skerry::describe(plans_[index].schedule());
  }
  for (const std::string& sentence : graph_.departures) text += sentence + "\n";
  return text;
}

Location SplitPlan::locate(const Tensor& tensor) const {
  require(tensor && &tensor.graph() == graph_.source && tensor.node() < std::ssize(graph_.locations) &&
              graph_.locations[tensor.node()].split >= 0,
          "plan: expected an input or output of its graph, got another tensor of {}", tensor.shape());
  const auto& [split, whole] = graph_.locations[tensor.node()];
  return {split, Tensor(whole.graph(), whole.node(), tensor.type(), tensor.shape(), tensor.strides(), tensor.offset())};
}

}  // namespace skerry
