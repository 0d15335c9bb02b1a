#include "ranks/encoding.h"

#include "base/overloaded.h"
#include "graph/node.h"

namespace skerry::ranks {
namespace {

using VariableRef = std::shared_ptr<Variable>;

// A tensor, without its graph.
struct View {
  int64_t node, offset;
  Shape shape;
  Strides strides;
};

template <size_t kIndex = 0>
Node::Op blank_op(size_t index) {
  if constexpr (kIndex == std::variant_size_v<Node::Op>) {
    fail("a rank sent an unknown op, number {}", index);
  } else {
    return index == kIndex ? Node::Op(std::in_place_index<kIndex>) : blank_op<kIndex + 1>(index);
  }
}

}  // namespace

Encoder& Encoder::append(ByteView more) {
  bytes.insert(bytes.end(), more.begin(), more.end());
  return *this;
}

ByteView Decoder::take(size_t count) {
  require(count <= rest_.size(), "a rank's message ends {} bytes early", count - rest_.size());
  const ByteView taken = rest_.first(count);
  rest_ = rest_.subspan(count);
  return taken;
}

Bytes encode_graph(const Graph& graph, const std::function<uint64_t(Variable&)>& number_of) {
  Encoder out;
  for (const Node& node : graph.nodes()) {
    out.add(uint64_t{node.op.index()});
    std::visit(Overloaded{[&](const VariableRef& variable) { out.add(number_of(*variable)); },
                          [&](const auto& op) { out.add(op); }},
               node.op);
    out.add(node.type).add(node.shape).add(node.is_output).add(uint64_t{node.inputs.size()});
    for (const Tensor& input : node.inputs) out.add(View{input.node(), input.offset(), input.shape(), input.strides()});
  }
  return std::move(out.bytes);
}

void decode_graph(ByteView bytes, const std::function<VariableRef(uint64_t)>& numbered, Graph& graph) {
  for (Decoder in(bytes); !in.at_end();) {
    Node node{blank_op(in.next<uint64_t>())};
    std::visit(Overloaded{[&](VariableRef& variable) { variable = numbered(in.next<uint64_t>()); },
                          [&]<class Op>(Op& op) { op = in.next<Op>(); }},
               node.op);
    node.type = in.next<Type>();
    node.shape = in.next<Shape>();
    node.is_output = in.next<bool>();
    node.inputs.resize(in.next<uint64_t>());
    for (Tensor& input : node.inputs) {
      const auto [id, offset, shape, strides] = in.next<View>();
      input = Tensor(graph, static_cast<int>(id), graph.nodes().at(id).type, shape, strides, offset);
    }
    graph.add(std::move(node));
  }
}

}  // namespace skerry::ranks
