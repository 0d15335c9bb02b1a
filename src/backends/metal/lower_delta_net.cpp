#include <algorithm>

#include "backends/metal/lowering.h"
#include "base/math.h"
#include "graph/delta_batch.h"

namespace skerry::metal {

void lower(const DeltaNetStep& step, Lowering& lowering) {
  using msl::kSimdgroups;
  require(step.slots.shape[0] > 0, "delta_net: metal needs the slots of at least one sequence");
  const DeltaSizes sizes(step);
  const msl::DeltaArguments a{.x_stride = step.x.strides[0],
                              .decay_stride = step.decay.strides[0],
                              .beta_stride = step.beta.strides[0],
                              .gate_stride = step.gate ? step.gate.strides[0] : 0,
                              .tokens = narrow(sizes.tokens),
                              .channels = narrow(sizes.channels),
                              .taps = narrow(sizes.taps),
                              .heads = narrow(sizes.heads),
                              .key_heads = narrow(sizes.key_heads),
                              .size = narrow(sizes.size),
                              .n = narrow(sizes.n),
                              .sequences = narrow(step.slots.shape[0]),
                              .slots = narrow(step.state.shape[0]),
                              .max_runs = narrow(std::min(sizes.tokens, step.slots.shape[0])),
                              .has_gate = flag(step.gate),
                              .epsilon = step.norm.epsilon};
  const Binding positions = lowering(step.positions), sequences = lowering(step.sequences),
                slots = lowering(step.slots);
  const Binding x = lowering(step.x), history = lowering(step.history), out = written(lowering(step.out));
  const Binding starts = lowering.workspace(a.max_runs), mixed = lowering.workspace(sizes.tokens * sizes.channels);
  const Binding rates = lowering.workspace(sizes.tokens * sizes.heads * 2);

  lowering.launch({"delta_runs"}, {{}, msl::kLanes}, a, {positions, sequences, written(starts)});
  lowering.launch(
      {"delta_convolve"}, {{divide_up(2 * a.key_heads + a.heads, kSimdgroups), a.tokens}}, a,
      {positions, sequences, slots, x, history, lowering(step.taps), lowering(step.decay), lowering(step.decay_bias),
       lowering(step.rates), lowering(step.beta), written(mixed), written(rates)});
  lowering.launch({"delta_rule"}, {{a.size / kSimdgroups, a.heads, a.max_runs}}, a,
                  {positions, sequences, slots, starts, mixed, rates, written(lowering(step.state)), out});
  lowering.launch({"delta_history"}, {{divide_up(a.channels, msl::kThreads), a.tokens}}, a,
                  {positions, sequences, slots, x, written(history)});
  lowering.launch({"delta_finish"}, {{divide_up(a.heads, kSimdgroups), a.tokens}}, a,
                  {positions, lowering(step.norm.weight), lowering(step.gate), out});
}

}  // namespace skerry::metal
