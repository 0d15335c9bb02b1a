#include "backends/cuda/chain/dependencies.h"

#include <algorithm>
#include <set>
#include <utility>

namespace skerry::cuda {
namespace {

// In bytes. Only outputs and inputs of 32-bit elements are ever compared.
size_t end_of(const Operand& operand) {
  int64_t last = 0;
  for (int axis = 0; axis < operand.shape.rank(); ++axis) last += (operand.shape[axis] - 1) * operand.strides[axis];
  return operand.offset + (last + 1) * sizeof(float);
}

bool overlaps(const Operand& output, const Operand& other) {
  return output.region == other.region && output.offset < end_of(other) && other.offset < end_of(output);
}

bool any_overlap(const std::vector<const Operand*>& outputs, const std::vector<const Operand*>& others) {
  return std::ranges::any_of(outputs, [&](const Operand* output) {
    return std::ranges::any_of(others, [&](const Operand* other) { return overlaps(*output, *other); });
  });
}

std::optional<size_t> place_among(const std::vector<const Operand*>& outputs, const Operand& input) {
  size_t place = 0;
  for (const Operand* output : outputs) {
    if (output->region == input.region && output->offset <= input.offset && end_of(input) <= end_of(*output)) {
      return place + (input.offset - output->offset) / sizeof(float);
    }
    place += output->shape.elements();
  }
  return std::nullopt;
}

bool fits_chain(const MatmulStep& step, int multiprocessors) {
  constexpr int64_t kColumnsOfABlock = 1024;  // fit in any card's shared memory
  // Each lane reads eight activations as two vectors.
  const bool aligned = step.x.shape[1] % 8 == 0 && step.x.offset % 16 == 0 && step.norm.weight.offset % 16 == 0;
  // With several tokens, each thread finishes four rows as a vector.
  const bool whole_vectors =
      step.residual.offset % 16 == 0 && std::ranges::all_of(step.parts, [](const MatmulStep::Part& part) {
        return part.weights.shape[0] % 4 == 0 && part.bias.offset % 16 == 0;
      });
  return step.x.shape[0] <= kChainTokens && aligned && (step.x.shape[0] == 1 || whole_vectors) &&
         step.x.shape[1] <= multiprocessors / std::ssize(step.parts) * kColumnsOfABlock;
}

}  // namespace

size_t chain_length(std::span<const Step> steps, int multiprocessors) {
  // The streamer reads a cache ahead of time, so no earlier step of the chain may write it.
  std::set<const Variable*> caches;
  std::optional<bool> one_token;  // has a kernel of its own
  // Blocks read a batch's positions and pages late if they are idle, so no later step may reuse that memory.
  bool batch_in_scratch = false;
  const auto fits = [&](const Step& step) {
    if (batch_in_scratch) return false;
    if (const auto* matmul = std::get_if<MatmulStep>(&step)) {
      const bool one = matmul->x.shape[0] == 1;
      return std::exchange(one_token, one).value_or(one) == one && fits_chain(*matmul, multiprocessors);
    }
    const auto* attention = std::get_if<AttentionStep>(&step);
    if (attention == nullptr) return false;
    for (const Operand* operand : {&attention->positions, &attention->sequences, &attention->page_table}) {
      batch_in_scratch |= operand->region == Region::scratch;
    }
    return (attention->q.shape[0] <= kChainTokens || attention->single_tokens) &&
           caches.insert(attention->keys.variable.get()).second &&
           caches.insert(attention->values.variable.get()).second;
  };
  return std::ranges::find_if_not(steps, fits) - steps.begin();
}

size_t mailed_elements(const Step& step) {
  size_t count = 0;
  for (const Operand* output : operands(step).outputs) count += output->shape.elements();
  return count;
}

std::optional<std::vector<size_t>> places_in_mail(const Step& previous, const Step& step) {
  const auto* matmul = std::get_if<MatmulStep>(&step);
  const auto* attention = std::get_if<AttentionStep>(&step);
  // Attention steps would also share the block's record of its stretch.
  if (attention != nullptr && std::holds_alternative<AttentionStep>(previous)) return std::nullopt;

  const StepOperands<const Operand> before = operands(previous);
  StepOperands<const Operand> now = operands(step);
  std::vector<size_t> places;
  for (const Operand* mailed :
       matmul != nullptr ? std::vector{&matmul->x} : std::vector{&attention->q, &attention->k, &attention->v}) {
    const std::optional<size_t> place = place_among(before.outputs, *mailed);
    if (!place || (matmul != nullptr && *place % 4 != 0)) return std::nullopt;
    places.push_back(*place);
    std::erase(now.inputs, mailed);
  }
  if (any_overlap(before.outputs, now.inputs) || any_overlap(before.outputs, now.outputs)) return std::nullopt;

  // A block that has received all of the previous step's output knows that it has finished reading.
  const bool receives_all =
      matmul != nullptr && static_cast<size_t>(matmul->x.shape.elements()) == mailed_elements(previous);
  if (!receives_all && any_overlap(now.outputs, before.inputs)) return std::nullopt;
  return places;
}

}  // namespace skerry::cuda
