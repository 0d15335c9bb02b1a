#include "plan/shares/division.h"

#include <algorithm>
#include <numeric>

#include "base/math.h"
#include "plan/placement.h"

namespace skerry {
namespace {

using Kind = Portion::Kind;

constexpr int64_t kFinestCut = 16;  // keeps kernels on whole tiles and aligned vectors

// How a result's features, which are its elements from the cut axis on, go to the ranks without any being computed
// twice: in runs of `unit`, and alike in each `period`.
struct Grain {
  int64_t unit = 1, period = 0;
  const Variable* state = nullptr;  // whose other readers must be cut in the same places
};

int64_t features(const Shape& shape, int axis) { return shape[axis] * elements_after(shape, axis); }

// A product that widens, as the vocabulary's does, saves more by being shared than gathering its result costs.
bool is_tall(const Tensor& matrix) { return variable_of(node_of(matrix)) && matrix.shape()[0] > matrix.shape()[1]; }

int keys_input(const Node::Attention& op) { return op.has_new_tokens ? 3 : 1; }

struct DeltaNetSizes {
  static constexpr int kHistory = 7, kState = 8, kGate = 12;

  explicit DeltaNetSizes(const Node& node)
      : heads(node.shape[1]),
        size(node.shape[2]),
        key_size(node.inputs[kState].shape()[3]),
        key_heads((node.inputs[0].shape()[1] - heads * size) / (2 * key_size)) {}

  int64_t heads, size, key_size, key_heads;
};

// The cache or state that a node works on, if any.
const Variable* state_of(const Node& node) {
  const auto* attention = std::get_if<Node::Attention>(&node.op);
  if (attention == nullptr && !node.is<Node::DeltaNet>()) return nullptr;
  return variable_of(node_of(node.inputs[attention != nullptr ? keys_input(*attention) : DeltaNetSizes::kState])).get();
}

class Divider {
 public:
  Divider(const Graph& graph, int rank, int ranks, Precedents& precedents)
      : nodes_(graph.nodes()),
        rank_(rank),
        ranks_(ranks),
        precedents_(precedents),
        portions_(nodes_.size()),
        facts_(nodes_.size()) {}

  std::vector<Portion> divide() && {
    for (const Node& node : nodes_) {
      for (const Tensor& input : node.inputs) ++facts_[input.node()].readers;
    }
    const int count = static_cast<int>(nodes_.size());
    for (int id = 0; id < count; ++id) {
      if (!nodes_[id].is_leaf() && nodes_[id].shape.elements() > 0) classify(id);
    }
    // All readers of a cache hold the same heads, and an earlier one may add to them.
    std::map<const Variable*, Ranges> before;
    do {
      before = precedents_.key_heads;
      for (int id = count - 1; id >= 0; --id) settle(id);
    } while (before != precedents_.key_heads);
    return std::move(portions_);
  }

 private:
  struct Facts {
    int readers = 0;
    bool follows_product = false;
    Grain grain;
    Ranges wanted;  // features
    bool wanted_whole = false;
  };

  // Whether a view's features are a run of its node's, which can be computed in part.
  bool is_window(const Tensor& view, int axis) const {
    const Portion& source = portions_[view.node()];
    const Shape &shape = view.shape(), &all = node_of(view).shape;
    if (source.kind != Kind::part || axis >= shape.rank() || shape.elements() == 0) return false;
    const int64_t width = features(all, source.own.axis), seen = features(shape, axis);
    const Strides dense = dense_strides(shape);
    for (int a = 0; a < shape.rank(); ++a) {
      if (shape[a] > 1 && view.strides()[a] != (a < axis ? dense[a] / seen * width : dense[a])) return false;
    }
    return view.offset() + seen <= width && shape.elements() / seen * width == all.elements();
  }

  bool follows_product(const Tensor& view, int axis) const {
    return facts_[view.node()].follows_product && is_window(view, axis);
  }

  void make_part(int id, int axis, const Grain& grain = {}, bool follows_product = true) {
    portions_[id] = {Kind::part, {axis}};
    facts_[id].grain = grain;
    facts_[id].follows_product = follows_product;
  }

  void classify(int id) {
    const Node& node = nodes_[id];
    if (node.is<Node::Matmul>() || node.is<Node::Experts>()) return classify_product(id);
    if (node.is<Node::GetRows>()) return classify_lookup(id);
    if (const auto* op = std::get_if<Node::Attention>(&node.op)) {
      const Grain groups{features(node.shape, 1) / state_of(node)->shape[1], 0, state_of(node)};
      if (op->max_bias == 0) make_part(id, 1, groups);  // ALiBi's slopes follow a head's number
      return;
    }
    if (node.is<Node::DeltaNet>()) {
      const DeltaNetSizes net(node);
      return make_part(id, 1, {net.size, net.key_heads * net.size, state_of(node)});
    }
    if (node.is<ProductOp>()) take_term(id, node.inputs[1]);
    if (node.portable_op<MapOp, portable::Add>() != nullptr) {
      for (const Tensor& input : node.inputs) {
        if (input.shape() == node.shape) take_term(id, input);
      }
    }
    if (portions_[id].kind == Kind::whole) classify_elementwise(id);
  }

  void classify_product(int id) {
    const Node& node = nodes_[id];
    const Tensor &x = node.inputs[0], &weights = node.inputs[1];
    const int columns = x.shape().rank() - 1;
    if (!follows_product(x, columns)) return make_part(id, node.shape.rank() - 1);
    const Ranges own = own_columns(weights, facts_[x.node()].grain);
    portions_[id] = {
        Kind::term, {weights.shape().rank() - 1, own}, {{columns, own}, {weights.shape().rank() - 1, own}}};
  }

  Ranges own_columns(const Tensor& weights, const Grain& grain) {
    const int64_t columns = weights.shape()[-1];
    const int64_t unit = std::lcm(grain.unit, std::lcm(info(weights.type()).block_weights, kFinestCut));
    const bool repeats = grain.period > 0 && columns % grain.period == 0 && grain.period % unit == 0;
    const int64_t period = repeats ? grain.period : columns, pieces = divide_up(period, unit);
    const int64_t each = pieces / ranks_, extra = pieces % ranks_;

    int64_t& next = precedents_.next_turns[{columns, pieces}];
    const Variable* owner = grain.state != nullptr ? grain.state : variable_of(node_of(weights)).get();
    const auto [turn, is_new] = precedents_.turns.try_emplace(owner, next);
    if (is_new) next = (next + extra) % ranks_;
    const int64_t place = (rank_ + ranks_ - turn->second) % ranks_;
    const auto start = [&](int64_t of) { return std::min((of * each + std::min(of, extra)) * unit, period); };
    return Ranges(start(place), start(place + 1)).repeated(period, columns / period);
  }

  Cut own_rows(const Tensor& matrix) const {
    const int64_t rows = matrix.shape()[0], each = rows_for_each(rows, ranks_);
    return {0, {rank_ * each, std::min((rank_ + 1) * each, rows)}};
  }

  // A row that a rank does not hold comes out as zeros, so the lookups of all ranks add up to the right one.
  void classify_lookup(int id) {
    constexpr int64_t kExactInF32 = 1 << 24;
    const Tensor& table = nodes_[id].inputs[0];
    if (is_tall(table) && table.shape()[0] < kExactInF32) {
      portions_[id] = {Kind::term, own_rows(table), {own_rows(table)}};
    } else if (follows_product(table, 1)) {
      make_part(id, 1, facts_[table.node()].grain);
    } else if (variable_of(node_of(table)) && table.type() == Type::F32 && use_of(table) == Use::plain) {
      make_part(id, 1, {}, false);  // the experts' biases
    }
  }

  void take_term(int id, const Tensor& input) {
    Portion& source = portions_[input.node()];
    if (source.kind != Kind::term || facts_[input.node()].readers > 1 || node_of(input).is_output) return;
    source.stays_a_term = true;
    portions_[id].kind = Kind::term;
  }

  void classify_elementwise(int id) {
    const Node& node = nodes_[id];
    const bool by_heads = node.portable_op<RowOp, portable::RmsNorm>() != nullptr ||
                          node.portable_op<IndexOp, portable::Rope>() != nullptr;
    if (!by_heads && !node.is<MapOp>()) return;
    for (const Tensor& input : std::span(node.inputs).first(by_heads ? 1 : node.inputs.size())) {
      const int axis = portions_[input.node()].own.axis;
      if (input.shape() != node.shape || !follows_product(input, axis)) continue;
      if (by_heads && (axis != 1 || node.shape.rank() != 3)) continue;
      const Grain& grain = facts_[input.node()].grain;
      if (portions_[id].kind == Kind::whole || grain.unit > facts_[id].grain.unit) make_part(id, axis, grain);
    }
  }

  // All of the node's readers have said what they need of it.
  void settle(int id) {
    const Node& node = nodes_[id];
    Portion& portion = portions_[id];
    const Variable* state = state_of(node);
    // One that only writes a cache follows the division that the cache has, if it has one.
    const bool is_result = node.is_output || (facts_[id].readers == 0 && !precedents_.turns.contains(state));
    if (portion.kind == Kind::part && (facts_[id].wanted_whole || is_result)) {
      const bool shared = node.is<Node::Matmul>() && is_tall(node.inputs[1]);
      portion = shared ? Portion{Kind::gathered, own_rows(node.inputs[1]), {{}, own_rows(node.inputs[1])}} : Portion{};
    }
    portion.needs.resize(node.inputs.size());
    if (portion.kind == Kind::part) {
      portion.own.indices = facts_[id].wanted.groups(elements_after(node.shape, portion.own.axis));
      find_needs(node, portion);
    } else if (node.is<Node::DeltaNet>()) {
      precedents_.key_heads[state].add(0, DeltaNetSizes(node).key_heads);
    }
    for (size_t i = 0; i < node.inputs.size(); ++i) {
      const Tensor& input = node.inputs[i];
      const Cut& need = portion.needs[i];
      if (!need.is_whole() && is_window(input, need.axis)) {
        facts_[input.node()].wanted.add(need.indices.widened(elements_after(input.shape(), need.axis), input.offset()));
      } else if (need.is_whole() && use_of(input) == Use::cache) {
        precedents_.key_heads[variable_of(node_of(input)).get()].add(0, input.shape()[1]);
      } else {
        facts_[input.node()].wanted_whole = true;
      }
    }
  }

  void find_needs(const Node& node, Portion& portion) {
    const Cut& own = portion.own;
    if (const auto* op = std::get_if<Node::Attention>(&node.op)) return find_attention_needs(node, *op, portion);
    if (node.is<Node::DeltaNet>()) return find_delta_net_needs(node, portion);
    if (node.is<Node::Matmul>() || node.is<Node::Experts>()) {
      portion.needs[1] = {node.inputs[1].shape().rank() - 2, own.indices};
    } else if (!node.is<MapOp>()) {
      portion.needs[0] = own;
    } else {
      for (size_t i = 0; i < node.inputs.size(); ++i) {
        const Shape& shape = node.inputs[i].shape();
        const int axis = own.axis + shape.rank() - node.shape.rank();
        if (axis >= 0 && shape[axis] == node.shape[own.axis]) portion.needs[i] = {axis, own.indices};
      }
    }
  }

  // A rank has all the heads that read a key head, or none.
  void find_attention_needs(const Node& node, const Node::Attention& op, Portion& portion) {
    const int keys = keys_input(op);
    const int64_t group = node.shape[1] / node.inputs[keys].shape()[1];
    Ranges& key_heads = precedents_.key_heads[state_of(node)];
    key_heads.add(portion.own.indices.groups(group));
    portion.own.indices = key_heads.widened(group);
    portion.needs[0] = portion.own;
    for (int i = 1; i <= keys + 1; ++i) portion.needs[i] = {1, key_heads};
    if (op.has_sinks) portion.needs.back() = {0, portion.own.indices};
  }

  void find_delta_net_needs(const Node& node, Portion& portion) {
    const DeltaNetSizes net(node);
    Ranges& key_heads = precedents_.key_heads[state_of(node)];
    for (const auto& [begin, end] : portion.own.indices) {
      for (int64_t head = begin; head < end; ++head) key_heads.add(head % net.key_heads, head % net.key_heads + 1);
    }
    const Ranges heads = portion.own.indices = key_heads.repeated(net.key_heads, net.heads / net.key_heads);
    Ranges channels = key_heads.repeated(net.key_heads, 2).widened(net.key_size);
    channels.add(heads.widened(net.size, 2 * net.key_heads * net.key_size));

    const Cut first_inputs[] = {{1, channels}, {1, heads}, {1, heads}, {0, channels}, {0, heads}, {0, heads}};
    std::ranges::copy(first_inputs, portion.needs.begin());
    portion.needs[DeltaNetSizes::kHistory] = {2, channels};
    portion.needs[DeltaNetSizes::kState] = {1, heads};
    if (node.inputs.size() > DeltaNetSizes::kGate) portion.needs[DeltaNetSizes::kGate] = {1, heads};
  }

  std::span<const Node> nodes_;
  int rank_, ranks_;
  Precedents& precedents_;
  std::vector<Portion> portions_;
  std::vector<Facts> facts_;
};

}  // namespace

std::vector<Portion> divide(const Graph& graph, int rank, int ranks, Precedents& precedents) {
  return Divider(graph, rank, ranks, precedents).divide();
}

int64_t rows_for_each(int64_t rows, int ranks) { return round_up(divide_up(rows, ranks), kFinestCut); }

int64_t elements_after(const Shape& shape, int axis) { return dense_strides(shape)[axis]; }

}  // namespace skerry
