#include "backends/cuda/chain/dependencies.h"

#include <algorithm>
#include <map>
#include <utility>

#include "backends/cuda/packed_layout.h"
#include "base/math.h"
#include "base/overloaded.h"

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

constexpr int64_t kColumnsOfABlock = 1024;  // fit in any card's shared memory

// Each lane reads eight activations as two vectors.
bool is_aligned(const Operand& x, const FusedNorm& norm) {
  return x.shape[-1] % 8 == 0 && x.offset % 16 == 0 && norm.weight.offset % 16 == 0;
}

bool same_memory(const Operand& a, const Operand& b) {
  return a.region == b.region && a.offset == b.offset && a.shape == b.shape;
}

// Takes a chain's steps in order, and says of each whether it fits.
class Admission {
 public:
  explicit Admission(int multiprocessors) : multiprocessors_(multiprocessors) {}

  bool operator()(const Step& step) {
    return !closed_ && std::visit([&](const auto& kind) { return admits(kind); }, step);
  }

 private:
  bool admits(const auto&) const { return false; }

  // One token has a kernel of its own.
  bool admits_tokens(int64_t tokens) {
    return tokens <= kChainTokens && std::exchange(one_token_, tokens == 1).value_or(tokens == 1) == (tokens == 1);
  }

  bool admits(const MatmulStep& step) {
    // With several tokens, each thread finishes four rows as a vector.
    const bool whole_vectors =
        step.residual.offset % 16 == 0 && std::ranges::all_of(step.parts, [](const MatmulStep::Part& part) {
          return part.weights.shape[0] % 4 == 0 && part.bias.offset % 16 == 0;
        });
    return admits_tokens(step.x.shape[0]) && is_aligned(step.x, step.norm) && (step.x.shape[0] == 1 || whole_vectors) &&
           step.x.shape[1] <= multiprocessors_ / std::ssize(step.parts) * kColumnsOfABlock;
  }

  bool admits(const RouteStep& step) {
    route_ = &step;
    return step.logits.shape[0] <= std::min(kChainTokens, multiprocessors_);
  }

  // Experts take their choices and shares from the block's own routing.
  bool admits(const ExpertsStep& step) const {
    constexpr int64_t kUncutColumns = 6144;  // one block's worth for one token, on any card
    const Shape& weights = step.parts[0].weights.shape;
    if (route_ == nullptr || !same_memory(step.choices, route_->choices) || weights[0] != route_->logits.shape[1])
      return false;
    const int64_t tokens = step.choices.shape[0], used = step.choices.shape[1];
    const bool stacked = !step.shares && step.x.shape.rank() == 2 && weights[2] <= kUncutColumns;
    const bool mixed = step.shares && step.x.shape.rank() == 3 && same_memory(step.shares, route_->shares) &&
                       used * round_up(weights[2], kSpanColumns) <= multiprocessors_ / tokens * kUncutColumns;
    const bool whole_tiles = weights[1] % kTileRows == 0 && weights[1] <= 1 << 16 && step.residual.offset % 16 == 0 &&
                             step.parts.front().bias.offset % 16 == 0 && step.parts.back().bias.offset % 16 == 0;
    return (stacked || mixed) && whole_tiles && is_aligned(step.x, step.norm);
  }

  bool admits(const AttentionStep& step) {
    // Blocks read a batch's positions and pages late if they are idle, so no later step may reuse that memory.
    for (const Operand* operand : {&step.positions, &step.sequences, &step.page_table, &step.horizons}) {
      closed_ |= operand->region == Region::scratch;
    }
    // The streamer reads a cache ahead of time, so steps may share one only if none of them writes it.
    const auto may_use = [&](const Operand& cache) {
      const auto [written, is_new] = caches_.try_emplace(cache.variable.get(), static_cast<bool>(step.k));
      return is_new || (!written->second && !step.k);
    };
    return (step.q.shape[0] <= kChainTokens || step.single_tokens) && may_use(step.keys) && may_use(step.values);
  }

  int multiprocessors_;
  bool closed_ = false;
  std::optional<bool> one_token_;
  const RouteStep* route_ = nullptr;
  std::map<const Variable*, bool> caches_;  // whether each is written
};

// The inputs that may come by mail.
std::vector<const Operand*> mailable(const Step& step) {
  using Inputs = std::vector<const Operand*>;
  return std::visit(
      Overloaded{[](const MatmulStep& s) { return Inputs{&s.x}; }, [](const ExpertsStep& s) { return Inputs{&s.x}; },
                 [](const RouteStep& s) { return Inputs{&s.logits}; },
                 [](const AttentionStep& s) { return s.k ? Inputs{&s.q, &s.k, &s.v} : Inputs{&s.q}; },
                 [](const auto&) { return Inputs{}; }},
      step);
}

// What a step touches of the plan's own memory.
StepOperands<const Operand> touched(const Step& step, bool gets_mail) {
  StepOperands<const Operand> all = operands(step);
  for (const Operand* input : gets_mail ? mailable(step) : std::vector<const Operand*>()) std::erase(all.inputs, input);
  if (const auto* experts = std::get_if<ExpertsStep>(&step)) {
    std::erase(all.inputs, &experts->choices);
    std::erase(all.inputs, &experts->shares);
  }
  return all;
}

// Whether a block that writes anything has received all of the previous step's output by then.
bool receives_all(const Step& previous, const Step& step) {
  if (std::holds_alternative<AttentionStep>(step)) return false;
  const Operand& input = *mailable(step).front();
  return (std::holds_alternative<MatmulStep>(step) || input.shape[0] == 1) &&
         static_cast<size_t>(input.shape.elements()) == mailed_elements(previous);
}

}  // namespace

size_t chain_length(std::span<const Step> steps, int multiprocessors) {
  Admission admission(multiprocessors);
  return std::ranges::find_if_not(steps, std::ref(admission)) - steps.begin();
}

size_t mailed_elements(const Step& step) {
  size_t count = 0;
  for (const Operand* output : operands(step).outputs) count += output->shape.elements();
  return count;
}

std::optional<std::vector<size_t>> places_in_mail(const Step& previous, const Step& step, bool previous_got_mail) {
  // Attention steps would also share the block's record of its stretch.
  const bool is_attention = std::holds_alternative<AttentionStep>(step);
  if (is_attention && std::holds_alternative<AttentionStep>(previous)) return std::nullopt;

  const StepOperands<const Operand> before = touched(previous, previous_got_mail);
  std::vector<size_t> places;
  const bool gets_mail = !std::holds_alternative<RouteStep>(previous) && any_overlap(before.outputs, mailable(step));
  for (const Operand* mailed : gets_mail ? mailable(step) : std::vector<const Operand*>()) {
    const std::optional<size_t> place = place_among(before.outputs, *mailed);
    if (!place || (!is_attention && *place % 4 != 0)) return std::nullopt;
    places.push_back(*place);
  }
  const StepOperands<const Operand> now = touched(step, gets_mail);
  if (any_overlap(before.outputs, now.inputs) || any_overlap(before.outputs, now.outputs)) return std::nullopt;

  // A block that has received all of the previous step's output knows that it has finished reading.
  if (!(gets_mail && receives_all(previous, step)) && any_overlap(now.outputs, before.inputs)) return std::nullopt;
  return places;
}

}  // namespace skerry::cuda
