#include "base/overloaded.h"
#include "plan/passes.h"

namespace skerry {
namespace {

Operand broadcast_to(const Shape& shape, Operand operand) {
  Strides strides = shape;
  for (int axis = -shape.rank(); axis < 0; ++axis) {
    const bool spans_axis = axis >= -operand.shape.rank() && operand.shape[axis] == shape[axis];
    strides[axis] = spans_axis ? operand.strides[axis] : 0;
  }
  if (operand.shape.elements() == shape.elements() && operand.strides == dense_strides(operand.shape)) {
    strides = dense_strides(shape);
  }
  operand.shape = shape;
  operand.strides = strides;
  return operand;
}

AttentionStep attention_step(const Node::Attention& op, const std::vector<Operand>& in, const Operand& out) {
  auto input = in.begin();
  const auto next = [&](bool present = true) { return present ? *input++ : Operand(); };
  return {.q = next(),
          .k = next(op.has_new_tokens),
          .v = next(op.has_new_tokens),
          .keys = next(),
          .values = next(),
          .positions = next(),
          .sequences = next(),
          .page_table = next(),
          .single_tokens = op.single_tokens,
          .horizons = next(op.has_horizons),
          .window = op.window,
          .mask = next(op.has_mask),
          .mask_block = op.mask_block,
          .scale = op.scale,
          .logit_cap = op.logit_cap,
          .max_bias = op.max_bias,
          .sinks = next(op.has_sinks),
          .out = out};
}

DeltaNetStep delta_net_step(Node::DeltaNet op, const std::vector<Operand>& in, const Operand& out) {
  return {.x = in[0],
          .decay = in[1],
          .beta = in[2],
          .gate = in.size() > 12 ? in[12] : Operand(),
          .taps = in[3],
          .rates = in[4],
          .decay_bias = in[5],
          .norm = {in[6], op.epsilon},
          .history = in[7],
          .state = in[8],
          .positions = in[9],
          .sequences = in[10],
          .slots = in[11],
          .single_tokens = op.single_tokens,
          .out = out};
}

}  // namespace

Step lower(const Draft& draft, int id) {
  const Node& node = draft.node(id);
  const Operand out = draft.result(id);
  std::vector<Operand> in;
  in.reserve(node.inputs.size());
  for (const Tensor& input : node.inputs) in.push_back(draft.operand(input));

  return std::visit(Overloaded{
                        [&](const MapOp& op) -> Step {
                          for (Operand& input : in) input = broadcast_to(node.shape, input);
                          return MapStep{op, in, out};
                        },
                        [&]<class Op>(const Op& op) -> Step { return OpStep<Op>{op, in, out}; },
                        [&](Node::GetRows) -> Step { return GetRowsStep{in[0], in[1], out}; },
                        [&](Node::Matmul) -> Step { return MatmulStep{.x = in[0], .parts = {{in[1], {}, out}}}; },
                        [&](Node::Experts) -> Step {
                          return ExpertsStep{.x = in[0], .choices = in[2], .parts = {{in[1], {}}}, .out = out};
                        },
                        [&](Node::DeltaNet op) -> Step { return delta_net_step(op, in, out); },
                        [&](const Node::Attention& op) -> Step { return attention_step(op, in, out); },
                        [&](Node::BlockScores op) -> Step {
                          return BlockScoresStep{in[0], in[1], in[2], in[3], in[4], op.block, out};
                        },
                        [&](Node::Sample) -> Step { return SampleStep{in[0], in[1], in[2], out}; },
                        [&](Node::Exchange op) -> Step { return CollectiveStep{op.kind, op.communicator, in[0], out}; },
                        [](Node::Input) -> Step { fail("an input is not a step"); },
                        [](const std::shared_ptr<Variable>&) -> Step { fail("a variable is not a step"); },
                    },
                    node.op);
}

void lower_rest(Draft& draft) {
  for (int id = 0; id < draft.size(); ++id) {
    if (!draft.is_pending(id)) continue;
    draft.place(id, lower(draft, id));
    draft.cover(id);
  }
}

}  // namespace skerry
