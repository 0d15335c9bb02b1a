// Which steps can run in a chain.
#include <array>
#include <map>
#include <utility>

#include "backends/cuda/chain/dependencies.h"
#include "backends/cuda/chain/overlap.h"
#include "backends/cuda/packed_layout.h"
#include "base/math.h"

namespace skerry::cuda {
namespace {

constexpr int64_t kColumnsOfABlock = 1024;  // fit in any card's shared memory
constexpr int kMostExpertTokens = 13;       // with more, reading each expert once is faster
constexpr int kSharedForTwoGroups = 160 << 10, kTokensBesideGrids = 4;

// Each lane reads eight activations as two vectors.
bool is_aligned(const Operand& x, const FusedNorm& norm) {
  return x.shape[-1] % 8 == 0 && x.offset % 16 == 0 && norm.weight.offset % 16 == 0;
}

// Takes a chain's steps in order, and says of each whether it fits.
class Admission {
 public:
  Admission(int multiprocessors, int shared_bytes)
      : multiprocessors_(multiprocessors),
        most_tokens_(shared_bytes >= kSharedForTwoGroups ? kChainTokens : kGroupTokens) {}

  bool admits_first(std::span<const Step> steps) {
    next_experts_ = steps.size() > 1 ? std::get_if<ExpertsStep>(&steps[1]) : nullptr;
    // Another tensor in the place of the shares must not be taken for them.
    if (route_ != nullptr && any_overlap(operands(steps.front()).outputs, {&route_->shares})) route_ = nullptr;
    return !closed_ && std::visit([&](const auto& step) { return admits(step); }, steps.front());
  }

 private:
  bool admits(const auto&) const { return false; }

  // One token has a kernel of its own.
  bool admits_tokens(int64_t tokens) {
    return tokens <= most_tokens_ && std::exchange(one_token_, tokens == 1).value_or(tokens == 1) == (tokens == 1);
  }

  bool admits(const MatmulStep& step) {
    // With several tokens, each thread finishes four rows as a vector.
    const bool whole_vectors =
        step.residual.offset % 16 == 0 && std::ranges::all_of(step.parts, [](const MatmulStep::Part& part) {
          return part.weights.shape[0] % 4 == 0 && part.bias.offset % 16 == 0;
        });
    // A small card has room for grids beside few tokens.
    const bool crowded = most_tokens_ == kGroupTokens && step.x.shape[0] > kTokensBesideGrids &&
                         std::ranges::any_of(step.parts, [](const MatmulStep::Part& part) {
                           return !grid_words(part.weights.type).empty();
                         });
    return !crowded && admits_tokens(step.x.shape[0]) && is_aligned(step.x, step.norm) &&
           (step.x.shape[0] == 1 || whole_vectors) &&
           step.x.shape[1] <= multiprocessors_ / std::ssize(step.parts) * kColumnsOfABlock;
  }

  // It runs at the same time as the experts that follow it.
  bool admits(const RouteStep& step) {
    route_ = &step;
    if (step.logits.shape[0] > std::min({kMostExpertTokens, most_tokens_, multiprocessors_})) return false;
    if (next_experts_ == nullptr || next_experts_->shares || !admits(*next_experts_)) return false;
    const ExpertsStep& experts = *next_experts_;
    return !any_overlap({&experts.out}, {&step.logits, &step.scales, &step.shares}) &&
           !any_overlap({&step.shares},
                        {&experts.x, &experts.norm.weight, &experts.parts.front().bias, &experts.parts.back().bias});
  }

  static bool admits_rows(const std::vector<Operand>& inputs, const Operand& out) {
    const auto in_vectors = [](const Operand& x) {
      return x.offset % 16 == 0 && x.strides[0] % 4 == 0 && x.strides[1] == 1;
    };
    return out.shape.rank() == 2 && out.shape[0] <= kChainTokens && out.shape[1] % 4 == 0 &&
           out.shape[1] <= kChainRowColumns && std::ranges::all_of(inputs, in_vectors);
  }

  static bool admits(const RowStep& step) {
    return std::holds_alternative<portable::AddNormed>(step.op) && admits_rows(step.inputs, step.out);
  }

  static bool admits(const MapStep& step) {
    return std::holds_alternative<portable::Glu>(step.op) && admits_rows(step.inputs, step.out);
  }

  // The streamer reads the batch and the state ahead of time.
  bool admits(const DeltaNetStep& step) {
    const auto is_input = [](const Operand* operand) { return operand->region == Region::inputs; };
    const int64_t tokens = step.x.shape[0];
    return tokens <= kChainTokens && (step.single_tokens || tokens == 1) &&
           std::ranges::all_of(std::array{&step.positions, &step.sequences, &step.slots}, is_input) &&
           caches_.try_emplace(step.state.variable.get(), true).second &&
           caches_.try_emplace(step.history.variable.get(), true).second;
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
    return (step.q.shape[0] <= longest_run(step.q.shape[2]) || step.single_tokens) && may_use(step.keys) &&
           may_use(step.values);
  }

  int multiprocessors_, most_tokens_;
  bool closed_ = false;
  std::optional<bool> one_token_;
  const RouteStep* route_ = nullptr;  // the latest
  const ExpertsStep* next_experts_ = nullptr;
  std::map<const Variable*, bool> caches_;  // whether each is written
};

}  // namespace

size_t chain_length(std::span<const Step> steps, int multiprocessors, int shared_bytes) {
  Admission admission(multiprocessors, shared_bytes);
  size_t length = 0;
  while (length < steps.size() && admission.admits_first(steps.subspan(length))) ++length;
  // Rows alone are not worth a chain.
  const auto is_rowwise = [](const Step& step) {
    return std::holds_alternative<RowStep>(step) || std::holds_alternative<MapStep>(step);
  };
  return std::ranges::all_of(steps.first(length), is_rowwise) ? 0 : length;
}

}  // namespace skerry::cuda
