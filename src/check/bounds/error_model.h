// How far a right device may stray from the reference. Each element gets a spread: an upper estimate of its error's
// standard deviation, from the roundings in its own step and the spreads of that step's inputs. A worst-case bound
// would grow with the length of a sum, where errors grow with its root, and would let a wrong block pass.
#pragma once

#include <map>
#include <vector>

#include "backends/reference/kernels.h"

namespace skerry::check {

// An error fails beyond this many spreads, which chance does not reach in the suite's millions of elements.
inline constexpr double kSpreadsAllowed = 7;

// Relative spreads. f32 is four half-ulps, for an approximate exp or a few operations; the others are one.
inline constexpr double kF32Spread = 0x1p-22, kF16Spread = 0x1p-11, kBF16Spread = 0x1p-8;

// Of a sum of `count` terms in f32, in any order.
double sum_spread(int64_t count);

constexpr double square(double x) { return x * x; }

// A delta net's variables as they were before a step, which the reference has since overwritten, and their errors.
struct FollowedState {
  std::vector<float> history, history_spreads, state;
  std::vector<double> covariances;  // [slots, heads, n, n]: of the errors in any row of a state
};

class ErrorModel {
 public:
  explicit ErrorModel(const Rounding& rounding) : rounding_(rounding) {}

  // Writes the spreads of an unfused step's output, once the reference has run it on `values`.
  // `spreads` is laid out as `values` is, and holds zeros for the inputs.
  void follow(const Step& step, reference::Memory& values, reference::Memory& spreads);

 private:
  Rounding rounding_;
  std::map<const Variable*, std::vector<float>> cache_spreads_;
  std::map<const Variable*, FollowedState> states_;
};

// One step's view of both memories.
struct Tracked {
  reference::Memory &values, &spreads;

  // Variables are exact, and have no spreads to read.
  float spread(const Operand& operand, int64_t index) const {
    return operand.variable ? 0 : spreads.at(operand)[index];
  }
};

void follow_generic(const MapStep& step, Tracked memory);
void follow_generic(const MoveStep& step, Tracked memory);
void follow_generic(const IndexStep& step, Tracked memory);
void follow_generic(const RowStep& step, Tracked memory);
void follow_generic(const ScanStep& step, Tracked memory);
void follow_generic(const CastStep& step, Tracked memory);
void follow_generic(const CumsumStep& step, Tracked memory);
void follow_generic(const SortStep& step, Tracked memory);
void follow_generic(const ProductStep& step, Tracked memory);
void follow_delta_net(const DeltaNetStep& step, Tracked memory, const Rounding& rounding, FollowedState& followed);
void follow_block_scores(const BlockScoresStep& step, Tracked memory, const std::vector<float>& key_spreads);
void follow_get_rows(const GetRowsStep& step, Tracked memory);
void follow_matmul(const MatmulStep& step, Tracked memory, const Rounding& rounding);
void follow_experts(const ExpertsStep& step, Tracked memory, const Rounding& rounding);
void follow_attention(const AttentionStep& step, Tracked memory, const Rounding& rounding,
                      std::vector<float>& key_spreads, std::vector<float>& value_spreads);

}  // namespace skerry::check
