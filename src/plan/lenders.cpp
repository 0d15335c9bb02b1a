#include "plan/lenders.h"

#include <algorithm>
#include <numeric>

#include "graph/node.h"

namespace skerry {
namespace {

bool is_users(const Split& split, bool inputs) {
  if (!inputs) return !split.results.empty();
  const auto is_input = [](const Node& node) { return node.is<Node::Input>(); };
  return std::ranges::count_if(split.graph->nodes(), is_input) > std::ssize(split.copies);
}

}  // namespace

std::vector<Lenders> find_lenders(std::span<const Split> splits) {
  std::vector<Lenders> lenders(splits.size());
  for (const bool inputs : {true, false}) {
    std::vector<int> last_reader(splits.size()), unlent;
    std::iota(last_reader.begin(), last_reader.end(), 0);
    for (int index = 0; index < std::ssize(splits); ++index) {
      for (const Split::Copy& copy : splits[index].copies) {
        if (copy.from_input == inputs) last_reader[copy.from.split] = index;
      }
    }
    for (int index = 0; index < std::ssize(splits); ++index) {
      if (is_users(splits[index], inputs)) continue;
      const auto lender = std::ranges::find_if(
          unlent, [&](int other) { return splits[other].site == splits[index].site && last_reader[other] < index; });
      if (lender != unlent.end()) {
        (inputs ? lenders[index].inputs : lenders[index].outputs) = *lender;
        unlent.erase(lender);
      }
      unlent.push_back(index);
    }
  }
  return lenders;
}

}  // namespace skerry
