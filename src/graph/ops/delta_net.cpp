#include "portable/delta_net.h"

#include "graph/checks.h"
#include "graph/node.h"

namespace skerry {
namespace {

constexpr std::string_view kOp = "delta_net";

void check_state(std::string_view role, const Tensor& state, const Shape& pattern) {
  check_shape(kOp, role, state, pattern);
  require(use_of(state) == Use::state && state.type() == Type::F32 && state.shape().elements() > 0,
          "delta_net: {} must be an f32 Use::state variable that is not empty, got {} {}", role, state.type(),
          state.shape());
}

// Each token's values are adjacent, and start at a multiple of `alignment`.
Tensor with_dense_tokens(const Tensor& x, int64_t alignment) {
  const Strides wanted = dense_strides(x.shape());
  bool fits = x.strides()[0] % alignment == 0 && x.offset() % alignment == 0;
  for (int axis = 1; axis < wanted.rank(); ++axis) fits = fits && x.strides()[axis] == wanted[axis];
  return fits ? x : map(portable::Copy{}, {x});
}

}  // namespace

Tensor delta_net(const DeltaNetInputs& inputs, const DeltaNetWeights& weights, const RecurrentState& state,
                 const PagedBatch& batch) {
  check_state("the state", state.state, {kAnySize, kAnySize, kAnySize, kAnySize});
  const Shape& states = state.state.shape();
  const int64_t heads = states[1], size = states[2], n = states[3];
  require(size % 16 == 0 && n % 16 == 0 && std::max(size, n) <= portable::kDeltaMaxSize,
          "delta_net: a head's sizes must be multiples of 16, up to {}, got {} and {}", portable::kDeltaMaxSize, size,
          n);

  check_tensor(kOp, "x", inputs.x, Type::F32, {kAnySize, kAnySize});
  const int64_t tokens = inputs.x.shape()[0], channels = inputs.x.shape()[1], keys = channels - heads * size;
  require(keys > 0 && keys % (2 * n) == 0 && heads % (keys / (2 * n)) == 0,
          "delta_net: x must hold {} v heads of {}, after q and k heads of {} whose count divides that, got {}", heads,
          size, n, inputs.x.shape());
  check_tensor(kOp, "decay", inputs.decay, Type::F32, {tokens, heads});
  check_tensor(kOp, "beta", inputs.beta, Type::F32, {tokens, heads});
  if (inputs.gate) check_tensor(kOp, "the gate", inputs.gate, Type::F32, {tokens, heads, size});

  check_tensor(kOp, "taps", weights.taps, Type::F32, {channels, kAnySize});
  const int64_t taps = weights.taps.shape()[1];
  require(taps > 0 && taps <= portable::kDeltaMaxTaps, "delta_net: there must be 1 to {} taps, got {}",
          portable::kDeltaMaxTaps, taps);
  check_tensor(kOp, "rates", weights.rates, Type::F32, {heads});
  check_tensor(kOp, "the decay's bias", weights.decay_bias, Type::F32, {heads});
  check_tensor(kOp, "the norm", weights.norm, Type::F32, {size});
  check_state("the history", state.history, {states[0], taps, channels});
  check_tensor(kOp, "slots", state.slots, Type::I32, {kAnySize, 2});
  check_tensor(kOp, "positions", batch.positions, Type::I32, {tokens});
  check_tensor(kOp, "sequences", batch.sequences, Type::I32, {tokens});

  std::vector<Tensor> all{with_dense_tokens(inputs.x, 4), with_dense_tokens(inputs.decay, 1),
                          with_dense_tokens(inputs.beta, 1)};
  for (const Tensor& weight : {weights.taps, weights.rates, weights.decay_bias, weights.norm}) {
    all.push_back(is_whole(weight) ? weight : map(portable::Copy{}, {weight}));
  }
  all.insert(all.end(),
             {state.history, state.state, dense(batch.positions), dense(batch.sequences), dense(state.slots)});
  if (inputs.gate) all.push_back(with_dense_tokens(inputs.gate, 4));
  return inputs.x.graph().add(
      {Node::DeltaNet{weights.epsilon, batch.single_tokens}, std::move(all), Type::F32, {tokens, heads, size}});
}

}  // namespace skerry
