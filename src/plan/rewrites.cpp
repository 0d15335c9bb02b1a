#include "plan/rewrites.h"

#include <algorithm>

#include "plan/placement.h"

namespace skerry {
namespace {

bool is_weighted_norm(const Node& node) {
  return node.portable_op<MapOp, portable::Multiply>() != nullptr && variable_of(node_of(node.inputs[1])) &&
         node_of(node.inputs[0]).portable_op<RowOp, portable::RmsNorm>() != nullptr;
}

int repeat_norm(Rewritten& copy, const Tensor& normed, int site) {
  Node product = node_of(normed);
  const std::shared_ptr<Variable> weight = unloaded_copy(*variable_of(node_of(product.inputs[1])));
  copy.homes[weight.get()] = {site};
  product.inputs[0] = copy.view(product.inputs[0], copy.graph.add(node_of(product.inputs[0])).node());
  product.inputs[1] = copy.view(product.inputs[1], copy.graph.variable(weight).node());
  product.is_output = false;
  return copy.graph.add(std::move(product)).node();
}

// The work between a route and the mixing of its results: expert matmuls, their biases, and elementwise ops.
class Mixture {
 public:
  explicit Mixture(Rewritten& copy) : copy_(copy) {}

  // Says whether it is all of that kind, with one set of choices, and with a helper for each variable.
  bool find(const Tensor& result) {
    const Node& node = node_of(result);
    if (!is_whole(result) || result.shape().rank() != 3) return false;
    if (node.is<MapOp>()) return std::ranges::all_of(node.inputs, [&](const Tensor& input) { return find(input); });
    if (!node.is<Node::Experts>() && !node.is<Node::GetRows>()) return false;
    const Home* home = copy_.home_of(node.inputs[node.is<Node::Experts>() ? 1 : 0]);
    if (home == nullptr || home->helper.choices + home->helper.experts == 0) return false;
    if (!choices && node.is<Node::Experts>()) choices = node.inputs[2], helper = home->helper;
    if (!choices || node.inputs.back().node() != choices.node()) return false;
    return node.is<Node::GetRows>() || node.inputs[0].shape().rank() == 2 || find(node.inputs[0]);
  }

  // The same work for other choices.
  Tensor again(const Tensor& result, const Tensor& chosen, bool by_helper) {
    const Node node = node_of(result);
    if (node.is<MapOp>()) {
      Node map = node;
      for (Tensor& input : map.inputs) input = again(input, chosen, by_helper);
      map.shape = map.inputs[0].shape();
      return copy_.graph.add(std::move(map));
    }
    const auto variable = [&](const Tensor& own) { return by_helper ? stand_in(own) : own; };
    if (node.is<Node::GetRows>()) {
      const Tensor rows = get_rows(variable(node.inputs[0]), reshape(chosen, {-1}));
      return reshape(rows, {chosen.shape()[0], chosen.shape()[1], -1});
    }
    const Tensor x = node.inputs[0].shape().rank() == 2 ? node.inputs[0] : again(node.inputs[0], chosen, by_helper);
    return expert_matmul(x, variable(node.inputs[1]), chosen);
  }

  Tensor choices;
  Home::Helper helper;

 private:
  Tensor stand_in(const Tensor& own) {
    std::shared_ptr<Variable> variable = copy_.home_of(own)->helper.stand_in;
    if (helper.experts > 0) {
      variable = std::make_shared<Variable>(*variable);
      variable->shape[0] = helper.experts;
    }
    copy_.homes[variable.get()] = {.site = helper.site, .keeps_results = true};
    return copy_.graph.variable(variable);
  }

  Rewritten& copy_;
};

// The choices and their shares, for the helper or for the home.
std::pair<Tensor, Tensor> part_of(const Mixture& mixture, const Tensor& shares, bool by_helper) {
  const Tensor& choices = mixture.choices;
  if (const int64_t first = mixture.helper.choices; first > 0) {
    const int64_t begin = by_helper ? 0 : first, count = by_helper ? first : choices.shape()[1] - first;
    return {dense(slice(choices, 1, begin, count)), dense(slice(shares, 1, begin, count))};
  }
  // A choice of -1 costs nothing and gives zeros.
  const auto all = [&](int64_t value) { return broadcast(fill(choices.graph(), {1, 1}, value), choices.shape()); };
  const Tensor index = cast(choices, Type::F32), none = all(-1), is_helpers = less(index, all(mixture.helper.experts));
  return {cast(by_helper ? select(is_helpers, index, none) : select(is_helpers, none, index), Type::I32), shares};
}

}  // namespace

Rewritten::Rewritten(const Graph& source, Homes given, const std::function<Tensor(Rewritten&, Node)>& change)
    : homes(std::move(given)) {
  for (Node node : source.nodes()) {
    for (Tensor& input : node.inputs) input = view(input, ids[input.node()]);
    ids.push_back(change(*this, std::move(node)).node());
  }
}

const Home* Rewritten::home_of(const Tensor& tensor) const {
  const auto home = homes.find(variable_of(node_of(tensor)).get());
  return home == homes.end() ? nullptr : &home->second;
}

Tensor Rewritten::view(const Tensor& like, int node) {
  return {graph, node, like.type(), like.shape(), like.strides(), like.offset()};
}

Rewritten share_experts(const Graph& graph, const Homes& homes) {
  return {graph, homes, [](Rewritten& copy, Node node) {
            Mixture mixture(copy);
            const bool mixes = node.is<ProductOp>() && !node.is_output && node.shape.rank() == 3 && node.shape[1] == 1;
            if (!mixes || !mixture.find(node.inputs[1])) return copy.graph.add(std::move(node));
            const Tensor shares = reshape(node.inputs[0], mixture.choices.shape());
            const auto part = [&](bool by_helper) {
              const auto [chosen, weights] = part_of(mixture, shares, by_helper);
              return mix_experts(mixture.again(node.inputs[1], chosen, by_helper), weights);
            };
            // What the home needs comes first, so that the helper can hand that over and go on.
            const Tensor own = part(false);
            return own + part(true);
          }};
}

Rewritten repeat_norms(const Graph& graph, const Homes& homes) {
  std::map<std::pair<int, int>, int> repeated;  // by the norm's node and the site
  return {graph, homes, [&](Rewritten& copy, Node node) {
            if ((node.is<Node::Matmul>() || node.is<Node::Experts>()) && is_weighted_norm(node_of(node.inputs[0]))) {
              Tensor& x = node.inputs[0];
              const Home *matrix = copy.home_of(node.inputs[1]), *norm = copy.home_of(node_of(x).inputs[1]);
              if (matrix != nullptr && norm != nullptr && matrix->site != norm->site) {
                const auto [entry, is_new] = repeated.try_emplace({x.node(), matrix->site});
                if (is_new) entry->second = repeat_norm(copy, x, matrix->site);
                x = copy.view(x, entry->second);
              }
            }
            return copy.graph.add(std::move(node));
          }};
}

}  // namespace skerry
