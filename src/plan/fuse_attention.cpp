#include "plan/fuse_norm.h"
#include "plan/passes.h"

namespace skerry {
namespace {

// The rotation that made x, if attention can do it instead.
const portable::Rope* absorbable_rope(const Draft& draft, const Tensor& x) {
  const Node& node = node_of(x);
  const auto* rope = node.portable_op<IndexOp, portable::Rope>();
  if (rope == nullptr || !is_whole(x) || x.shape() != node.shape || !draft.can_absorb(x.node())) return nullptr;
  const Tensor& table = node.inputs[1];
  return has_dense_heads(node.inputs[0]) && is_dense(table) && table.shape().elements() > 0 ? rope : nullptr;
}

void absorb_rope(Draft& draft, Tensor& q, Tensor& k, AttentionStep& step) {
  const portable::Rope *q_rope = absorbable_rope(draft, q), *k_rope = absorbable_rope(draft, k);
  if (q_rope == nullptr || k_rope == nullptr || q_rope->split_halves != k_rope->split_halves) return;
  const Tensor& table = node_of(q).inputs[1];
  if (table != node_of(k).inputs[1]) return;

  step.rope = *q_rope;
  step.rope_table = draft.operand(table);
  for (Tensor* x : {&q, &k}) {
    draft.cover(x->node());
    *x = node_of(*x).inputs[0];
  }
}

}  // namespace

void fuse_attention(Draft& draft) {
  for (int id = 0; id < draft.size(); ++id) {
    if (!draft.is_pending(id) || !draft.node(id).is<Node::Attention>()) continue;
    auto step = std::get<AttentionStep>(lower(draft, id));
    Tensor q = draft.node(id).inputs[0], k = draft.node(id).inputs[1];
    absorb_rope(draft, q, k, step);
    step.q_norm = absorb_norm(draft, q, 1, has_dense_heads);
    step.k_norm = absorb_norm(draft, k, 1, has_dense_heads);
    step.q = draft.operand(q);
    step.k = draft.operand(k);
    draft.place(id, std::move(step));
    draft.cover(id);
  }
}

}  // namespace skerry
