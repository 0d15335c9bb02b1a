#include <algorithm>
#include <optional>

#include "plan/followers.h"
#include "plan/fuse_norm.h"
#include "plan/passes.h"

namespace skerry {
namespace {

// A matmul, and what it has taken in after it so far.
struct Chain {
  int first, last;
  MatmulStep::Part part;
};

void extend(Draft& draft, Chain& chain, int id) {
  draft.cover(id);
  chain.last = id;
  chain.part.out = draft.result(id);
}

// A bias must be a leaf: the step may run before the nodes that lie between its matmuls.
Chain start_chain(Draft& draft, int id) {
  Chain chain{id, id, {.weights = draft.operand(draft.node(id).inputs[1])}};
  extend(draft, chain, id);
  const auto add = follower<portable::Add>(draft, id, chain.part.out.shape);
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
    const std::optional<Gate> gate = gate_after(draft, a.last);
    if (!gate || std::holds_alternative<portable::SwigluClamped>(gate->op)) continue;
    const auto b = std::ranges::find(chains, gate->up, &Chain::last);
    if (b == chains.end() || b->part.weights.type != a.part.weights.type) continue;

    const bool is_silu = std::holds_alternative<portable::Swiglu>(gate->op);
    Group pair{{a, *b}, is_silu ? MapOp(portable::Silu{}) : portable::GeluTanh{}};
    extend(draft, pair.chains[0], gate->first);
    extend(draft, pair.chains[0], gate->last);
    pair.chains[1].part.out = {};
    std::erase_if(chains,
                  [&](const Chain& c) { return c.first == pair.chains[0].first || c.first == pair.chains[1].first; });
    return pair;
  }
  return std::nullopt;
}

Operand absorb_residual(Draft& draft, Chain& chain) {
  const auto add = residual_after(draft, chain.last, chain.part.out.shape);
  if (!add) return {};
  extend(draft, chain, add->id);
  return draft.operand(add->other);
}

void place_group(Draft& draft, const Fusions& fusions, Tensor x, Group group) {
  MatmulStep step{.gate = group.gate};
  step.norm = absorb_shared_norm(draft, x, fusions);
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

void fuse_matmuls(Draft& draft, const Fusions& fusions) {
  for (int id = 0; id < draft.size(); ++id) {
    if (!is_pending_matmul(draft, id)) continue;
    const Tensor& x = draft.node(id).inputs[0];
    std::vector<Chain> chains;
    for (const int reader : draft.readers(x.node())) {
      if (is_pending_matmul(draft, reader) && draft.node(reader).inputs[0] == x) {
        chains.push_back(start_chain(draft, reader));
      }
    }
    while (std::optional<Group> pair = take_gated_pair(draft, chains)) place_group(draft, fusions, x, std::move(*pair));
    for (auto next = chains.begin(); next != chains.end();) {
      const auto end = std::ranges::next(next, MatmulStep::kMaxParts, chains.end());
      place_group(draft, fusions, x, {{next, end}, std::nullopt});
      next = end;
    }
  }
}

}  // namespace skerry
