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

// Of q and any k, which must turn alike.
void absorb_rope(Draft& draft, std::span<Tensor> heads, AttentionStep& step) {
  const portable::Rope *q_rope = absorbable_rope(draft, heads.front()), *k_rope = absorbable_rope(draft, heads.back());
  if (q_rope == nullptr || k_rope == nullptr || q_rope->split_halves != k_rope->split_halves) return;
  const Tensor& table = node_of(heads.front()).inputs[1];
  if (table != node_of(heads.back()).inputs[1]) return;

  step.rope = *q_rope;
  step.rope_table = draft.operand(table);
  for (Tensor& x : heads) {
    draft.cover(x.node());
    x = node_of(x).inputs[0];
  }
}

}  // namespace

void fuse_attention(Draft& draft) {
  for (int id = 0; id < draft.size(); ++id) {
    if (!draft.is_pending(id) || !draft.node(id).is<Node::Attention>()) continue;
    auto step = std::get<AttentionStep>(lower(draft, id));
    const std::vector<Tensor>& inputs = draft.node(id).inputs;
    std::vector<Tensor> heads(inputs.begin(), inputs.begin() + (step.k ? 2 : 1));
    absorb_rope(draft, heads, step);
    step.q_norm = absorb_norm(draft, heads[0], 1, has_dense_heads);
    step.q = draft.operand(heads[0]);
    if (step.k) {
      step.k_norm = absorb_norm(draft, heads[1], 1, has_dense_heads);
      step.k = draft.operand(heads[1]);
      Tensor v = inputs[2];
      step.v_norm = absorb_norm(draft, v, 1, has_dense_heads);
      step.v = draft.operand(v);
    }
    draft.place(id, std::move(step));
    draft.cover(id);
  }
}

}  // namespace skerry
