#include <algorithm>
#include <optional>

#include "plan/fuse_norm.h"
#include "plan/passes.h"

namespace skerry {
namespace {

// A matmul, and what it has taken in after it so far.
struct Chain {
  int first, last;
  MatmulStep::Part part;
};

// A map node that is the only reader of a result, and reads it as it is.
struct Follower {
  int id;
  const MapOp& op;
  Tensor other;  // its second input, if it has two
};

template <class... Ops>
std::optional<Follower> follower(const Draft& draft, int id) {
  if (!draft.can_absorb(id)) return std::nullopt;
  const int reader = draft.readers(id)[0];
  const Node& node = draft.node(reader);
  if (!draft.is_pending(reader) || ((node.portable_op<MapOp, Ops>() == nullptr) && ...)) return std::nullopt;
  const bool reads_first = node.inputs.front().node() == id;
  const Tensor& read = reads_first ? node.inputs.front() : node.inputs.back();
  if (!is_whole(read) || read.shape() != draft.node(id).shape || node.shape != read.shape()) return std::nullopt;
  return Follower{reader, std::get<MapOp>(node.op), reads_first ? node.inputs.back() : node.inputs.front()};
}

void extend(Draft& draft, Chain& chain, int id) {
  draft.cover(id);
  chain.last = id;
  chain.part.out = draft.result(id);
}

// A bias must be a leaf: the step may run before the nodes that lie between its matmuls.
Chain start_chain(Draft& draft, int id) {
  Chain chain{id, id, {.weights = draft.operand(draft.node(id).inputs[1])}};
  extend(draft, chain, id);
  const auto add = follower<portable::Add>(draft, id);
  if (add && node_of(add->other).is_leaf() && add->other.shape() == Shape{chain.part.out.shape[1]} &&
      is_dense(add->other)) {
    chain.part.bias = draft.operand(add->other);
    extend(draft, chain, add->id);
  }
  return chain;
}

// The chains of one step.
struct Group {
  std::vector<Chain> chains;
  std::optional<MapOp> gate;
};

// Takes two chains that meet in activation(a) * b out of `chains`.
std::optional<Group> take_gated_pair(Draft& draft, std::vector<Chain>& chains) {
  for (const Chain& a : chains) {
    const auto activation = follower<portable::Silu, portable::GeluTanh>(draft, a.last);
    const auto product = activation ? follower<portable::Multiply>(draft, activation->id) : std::nullopt;
    if (!product) continue;
    const auto b = std::ranges::find(chains, product->other.node(), &Chain::last);
    if (b == chains.end() || b->part.weights.type != a.part.weights.type) continue;
    if (!follower<portable::Multiply>(draft, b->last)) continue;

    Group pair{{a, *b}, activation->op};
    extend(draft, pair.chains[0], activation->id);
    extend(draft, pair.chains[0], product->id);
    pair.chains[1].part.out = {};
    std::erase_if(chains,
                  [&](const Chain& c) { return c.first == pair.chains[0].first || c.first == pair.chains[1].first; });
    return pair;
  }
  return std::nullopt;
}

Operand absorb_residual(Draft& draft, Chain& chain) {
  const auto add = follower<portable::Add>(draft, chain.last);
  if (!add || add->other.shape() != chain.part.out.shape || !is_dense(add->other)) return {};
  extend(draft, chain, add->id);
  return draft.operand(add->other);
}

void place_group(Draft& draft, Tensor x, Group group) {
  MatmulStep step{.gate = group.gate};
  step.norm = absorb_norm(draft, x, group.chains.size(), is_dense);
  step.x = draft.operand(x);
  // One chain waits for its residual. Several run at the first, since its result may be read before the next.
  const bool single = group.chains.size() == 1;
  if (single) step.residual = absorb_residual(draft, group.chains[0]);
  const int position = single ? group.chains[0].last : std::ranges::min(group.chains, {}, &Chain::first).first;
  for (Chain& chain : group.chains) step.parts.push_back(std::move(chain.part));
  draft.place(position, std::move(step));
}

bool is_pending_matmul(const Draft& draft, int id) { return draft.is_pending(id) && draft.node(id).is<Node::Matmul>(); }

}  // namespace

void fuse_matmuls(Draft& draft) {
  for (int id = 0; id < draft.size(); ++id) {
    if (!is_pending_matmul(draft, id)) continue;
    const Tensor& x = draft.node(id).inputs[0];
    std::vector<Chain> chains;
    for (const int reader : draft.readers(x.node())) {
      if (is_pending_matmul(draft, reader) && draft.node(reader).inputs[0] == x) {
        chains.push_back(start_chain(draft, reader));
      }
    }
    while (std::optional<Group> pair = take_gated_pair(draft, chains)) place_group(draft, x, std::move(*pair));
    for (auto next = chains.begin(); next != chains.end();) {
      const auto end = std::ranges::next(next, MatmulStep::kMaxParts, chains.end());
      place_group(draft, x, {{next, end}, std::nullopt});
      next = end;
    }
  }
}

}  // namespace skerry
