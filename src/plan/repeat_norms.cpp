#include "plan/repeat_norms.h"

#include "plan/placement.h"

namespace skerry {
namespace {

Tensor view_of(const Tensor& like, Graph& graph, int node) {
  return {graph, node, like.type(), like.shape(), like.strides(), like.offset()};
}

// -1 for a tensor that is no variable, or has no home.
int site_of(const Tensor& tensor, const Homes& homes) {
  const auto home = homes.find(variable_of(node_of(tensor)).get());
  return home == homes.end() ? -1 : home->second.site;
}

bool is_weighted_norm(const Node& node) {
  return node.portable_op<MapOp, portable::Multiply>() != nullptr && variable_of(node_of(node.inputs[1])) &&
         node_of(node.inputs[0]).portable_op<RowOp, portable::RmsNorm>() != nullptr;
}

}  // namespace

RepeatedNorms::RepeatedNorms(const Graph& source, Homes given) : homes(std::move(given)) {
  const auto repeat = [&](const Tensor& normed, int site) {
    Node product = node_of(normed);
    const std::shared_ptr<Variable> weight = unloaded_copy(*variable_of(node_of(product.inputs[1])));
    homes[weight.get()] = {site};
    product.inputs[0] = view_of(product.inputs[0], graph, graph.add(node_of(product.inputs[0])).node());
    product.inputs[1] = view_of(product.inputs[1], graph, graph.variable(weight).node());
    product.is_output = false;
    return graph.add(std::move(product)).node();
  };
  std::map<std::pair<int, int>, int> repeated;  // by the norm's node and the site
  for (Node node : source.nodes()) {
    for (Tensor& input : node.inputs) input = view_of(input, graph, ids[input.node()]);
    if ((node.is<Node::Matmul>() || node.is<Node::Experts>()) && is_weighted_norm(node_of(node.inputs[0]))) {
      Tensor& x = node.inputs[0];
      if (const int site = site_of(node.inputs[1], homes); site >= 0 && site != site_of(node_of(x).inputs[1], homes)) {
        const auto [entry, is_new] = repeated.try_emplace({x.node(), site});
        if (is_new) entry->second = repeat(x, site);
        x = view_of(x, graph, entry->second);
      }
    }
    ids.push_back(graph.add(std::move(node)).node());
  }
}

}  // namespace skerry
