// The suite must pass a device that rounds as it says, and catch each kind of fault.
#include <gtest/gtest.h>

#include <algorithm>
#include <cmath>

#include "check/cases/cases.h"
#include "portable/sampling.h"
#include "tampered_device.h"

namespace skerry {
namespace {

using reference::Memory;
using reference::run;

constexpr Rounding kCoarsest{.int8_group = 256, .half = true};

struct Verdict {
  int cases = 0, failed = 0;
  std::string first_failure;

  testing::AssertionResult caught(std::string_view text) const {
    return testing::AssertionResult(first_failure.find(text) != std::string::npos) << first_failure;
  }
};

// Runs the selected cases with `kernel` in place of one kind of step.
template <class Kind>
Verdict judge(const check::Selection& selection, const std::function<void(Kind, Memory&)>& kernel,
              const Rounding& rounding = kCoarsest) {
  TamperedDevice device(rounding, [&](const Step& step, Memory& memory) {
    std::holds_alternative<Kind>(step) ? kernel(std::get<Kind>(step), memory) : reference::run_step(step, memory);
  });
  Verdict verdict;
  verdict.failed = check::run_cases(device, selection, [&](const check::Outcome& outcome) {
    ++verdict.cases;
    if (verdict.first_failure.empty()) verdict.first_failure = outcome.failure;
  });
  return verdict;
}

// Changes each token's activations for the length of a matmul.
auto with_activations(const std::function<void(std::span<float>)>& change) {
  return [=](const MatmulStep& step, Memory& memory) {
    float* x = memory.at(step.x);
    const std::vector<float> saved(x, x + step.x.shape.elements());
    for (int64_t token = 0; token < step.x.shape[0]; ++token) {
      change({x + token * step.x.shape[1], static_cast<size_t>(step.x.shape[1])});
    }
    run(step, memory);
    std::ranges::copy(saved, x);
  };
}

void round_to_int8(std::span<float> row) {
  for (; !row.empty(); row = row.subspan(256)) {
    float step = 0;
    for (const float x : row.first(256)) step = std::max(step, std::abs(x) / 127);
    for (float& x : row.first(256)) x = step == 0 ? 0 : std::round(x / step) * step;
  }
}

TEST(Suite, AllowsOnlyTheRoundingThatADeviceStates) {
  const check::Selection selection{"matmul", "matmul q4_kx40"};
  EXPECT_EQ(judge<MatmulStep>(selection, with_activations(round_to_int8), {.int8_group = 256}).first_failure, "");
  EXPECT_TRUE(judge<MatmulStep>(selection, with_activations(round_to_int8), {.half = true}).caught("against a bound"));
  EXPECT_EQ(
      judge<MatmulStep>({"transformer", "plain"}, with_activations(round_to_int8), {.int8_group = 256}).first_failure,
      "");
}

TEST(Suite, CatchesOneDroppedBlockInTheLongestRows) {
  const auto drop = [](std::span<float> row) { std::ranges::fill(row.last(32), 0.0f); };
  const Verdict verdict = judge<MatmulStep>({"matmul", "x33 columns=28672"}, with_activations(drop));
  EXPECT_EQ(verdict.failed, verdict.cases);
}

TEST(Suite, CatchesOneWrongGroupScale) {
  const auto misscale = [](std::span<float> row) {
    for (float& x : row.subspan(48, 16)) x *= 1.5f;
  };
  const Verdict verdict = judge<MatmulStep>({"matmul", "x2201 columns=512"}, with_activations(misscale));
  EXPECT_EQ(verdict.failed, verdict.cases);
}

TEST(Suite, CatchesActivationsThatOverflowF16) {
  const auto narrow = [](std::span<float> row) {
    for (float& x : row) x = portable::from_f16(portable::to_f16(x));
  };
  const Verdict verdict = judge<MatmulStep>({"matmul", "x33 columns=512 tokens=8 one=1e5"}, with_activations(narrow));
  EXPECT_EQ(verdict.failed, verdict.cases);
}

TEST(Suite, CatchesANanThatIsLostOrReachesOtherTokens) {
  const check::Selection with_nan{"matmul", "special nan"};
  const auto drop = [](std::span<float> row) {
    std::ranges::replace_if(row, [](float x) { return std::isnan(x); }, 0);
  };
  const Verdict lost = judge<MatmulStep>(with_nan, with_activations(drop));
  EXPECT_TRUE(lost.caught("zero times the result"));
  const auto spoil = [](std::span<float> row) { row[0] = NAN; };
  const Verdict spread = judge<MatmulStep>(with_nan, with_activations(spoil));
  EXPECT_TRUE(spread.caught("the later tokens"));
}

TEST(Suite, CatchesOneKeyDroppedFromThousands) {
  const auto skip_first = [](AttentionStep step, Memory& memory) {
    if (step.window == 0) step.window = memory.at<int32_t>(step.positions)[0];
    run(step, memory);
  };
  const Verdict verdict = judge<AttentionStep>({"attention", "attention 2049+"}, skip_first);
  EXPECT_EQ(verdict.failed, verdict.cases);
}

TEST(Suite, CatchesEachOptionOfAttentionLeftOut) {
  const auto fails_without = [](const char* cases, auto AttentionStep::* option) {
    const Verdict verdict = judge<AttentionStep>({"attention", cases}, [&](AttentionStep step, Memory& memory) {
      step.*option = {};
      run(step, memory);
    });
    return verdict.cases > 0 && verdict.failed == verdict.cases;
  };
  EXPECT_TRUE(fails_without("cap=50", &AttentionStep::logit_cap));
  EXPECT_TRUE(fails_without("runs=2 alibi", &AttentionStep::max_bias));
  EXPECT_TRUE(fails_without("sinks=9", &AttentionStep::sinks));
  EXPECT_TRUE(fails_without("0+300 size=32", &AttentionStep::horizons));
  EXPECT_TRUE(fails_without("runs=2 q-norm adjacent=32 mask=4", &AttentionStep::mask));
}

TEST(Suite, CatchesACacheThatIsOneLevelOff) {
  const auto lower_a_level = [](const AttentionStep& step, Memory& memory) {
    if (step.window == 1) return run(step, memory);  // it only stores the past
    const std::span blocks(memory.at<portable::Q8_0::Block>(step.values), step.values.shape.elements() / 32);
    for (portable::Q8_0::Block& block : blocks) --block.levels[31];
    run(step, memory);
  };
  const Verdict verdict = judge<AttentionStep>({"attention", "window=37 runs=2 cache=q8_0/q8_0"}, lower_a_level);
  EXPECT_EQ(verdict.failed, 3);
}

TEST(Suite, CatchesAReadOfAStaleSlot) {
  const auto add_stale_times_zero = [](const AttentionStep& step, Memory& memory) {
    run(step, memory);
    const std::span values(memory.at<uint16_t>(step.values), step.values.shape.elements());
    for (const uint16_t value : values) memory.at(step.out)[0] += 0 * portable::from_f16(value);
  };
  EXPECT_TRUE(judge<AttentionStep>({"attention", "attention 17+1 "}, add_stale_times_zero).caught("nan, expected"));
}

TEST(Suite, CatchesADeltaNetThatForgetsOnePastInput) {
  const auto forget = [](const DeltaNetStep& step, Memory& memory) {
    run(step, memory);
    const int64_t slot = memory.at<int32_t>(step.slots)[1], channels = step.x.shape[1];
    const int64_t last = memory.at<int32_t>(step.positions)[step.x.shape[0] - 1];
    std::fill_n(memory.at(step.history) + (slot * 4 + (last - 2) % 4) * channels, channels, 0.0f);
  };
  EXPECT_TRUE(judge<DeltaNetStep>({"delta_net", "delta_net 0+300 "}, forget).caught("against a bound"));
}

TEST(Suite, CatchesADeltaNetWhoseStateIsOffByAFewPercent) {
  const auto shrink = [](const DeltaNetStep& step, Memory& memory) {
    run(step, memory);
    const int64_t size = step.state.strides[0], slot = memory.at<int32_t>(step.slots)[1];
    for (float& x : std::span(memory.at(step.state) + slot * size, size)) x *= 0.97f;
  };
  EXPECT_TRUE(judge<DeltaNetStep>({"delta_net", "delta_net 0+65 "}, shrink).caught("against a bound"));
}

TEST(Suite, CatchesATopKThatIsOffByOne) {
  const auto keep_more = [](const SampleStep& step, Memory& memory) {
    const std::span rows(memory.at<portable::SamplingRow>(step.options), step.out.shape[0]);
    for (portable::SamplingRow& row : rows) ++row.top_k;
    run(step, memory);
    for (portable::SamplingRow& row : rows) --row.top_k;
  };
  EXPECT_TRUE(judge<SampleStep>({"sample", "top-k [32, 1000]"}, keep_more).caught("got token"));
}

TEST(Suite, CatchesStrayAndMissingWrites) {
  const auto writing_at = [](int64_t index) {
    return [=](const RowStep& step, Memory& memory) {
      run(step, memory);
      memory.at(step.out)[index] = 1;
    };
  };
  const check::Selection selection{"rms_norm", "[3, 7]"};
  EXPECT_TRUE(judge<RowStep>(selection, writing_at(23)).caught("2 elements past the end of the output of [3, 7]"));
  EXPECT_TRUE(judge<RowStep>(selection, writing_at(-1)).caught("before the first output"));
  const auto skip_last_row = [](RowStep step, Memory& memory) {
    --step.out.shape[0];
    run(step, memory);
  };
  EXPECT_TRUE(judge<RowStep>(selection, skip_last_row).caught("within [2, 0] to [2, 6]\nat [2, 0]: never written"));
}

TEST(Suite, CatchesAKernelThatTrustsScratchToBeZero) {
  const auto accumulate = [](const IndexStep& step, Memory& memory) {
    const float before = step.out.region == Region::scratch ? memory.at(step.out)[0] : 0;
    run(step, memory);
    memory.at(step.out)[0] += before;
  };
  EXPECT_TRUE(judge<IndexStep>({"rope", "[5, 2, 80]"}, accumulate).caught("nan, expected"));
}

TEST(Suite, CatchesBitsThatChangeBetweenRuns) {
  int runs = 0;
  const auto wobble = [&](const RowStep& step, Memory& memory) {
    run(step, memory);
    memory.at<uint32_t>(step.out)[0] ^= runs++ % 2;
  };
  EXPECT_TRUE(judge<RowStep>({"rms_norm", "[3, 7]"}, wobble).caught("the same run gave"));
}

TEST(Suite, GoesOnAfterAnError) {
  int runs = 0;
  const Verdict verdict = judge<IndexStep>({"rope_table"}, [&](const IndexStep& step, Memory& memory) {
    require(runs++ > 0, "the launch failed");
    run(step, memory);
  });
  EXPECT_TRUE(verdict.caught("the launch failed"));
  EXPECT_EQ(verdict.failed, 1);
  EXPECT_GT(verdict.cases, 1);
}

// x * mask turns a discarded infinity into NaN and a negative number into -0.
TEST(Suite, CatchesATriThatMultipliesByItsMask) {
  const auto multiply = [](const MoveStep& step, Memory& memory) {
    const std::span x(memory.at(step.inputs[0]), step.out.shape.elements());
    const std::vector<float> saved(x.begin(), x.end());
    std::ranges::fill(x, 1.0f);
    run(step, memory);
    std::ranges::copy(saved, x.begin());
    for (size_t i = 0; i < x.size(); ++i) memory.at(step.out)[i] *= x[i];
  };
  const Verdict verdict = judge<MoveStep>({"tri", "upper, many special"}, multiply);
  EXPECT_GE(verdict.failed, 6);
  EXPECT_TRUE(judge<MoveStep>({"tri", "[70, 5] upper"}, multiply).caught("got -0, expected 0"));
}

TEST(Suite, CatchesAnUnstableSort) {
  const auto reverse = [](SortStep step, Memory& memory) {
    step.op.descending = !step.op.descending;
    run(step, memory);
    for (int64_t row = 0; row < step.out.shape.rows(); ++row) {
      std::ranges::reverse(std::span(memory.at<int32_t>(step.out) + row * step.out.shape[-1], step.out.shape[-1]));
    }
  };
  EXPECT_TRUE(judge<SortStep>({"argsort", "[5, 257]"}, reverse).caught("expected"));
}

TEST(Suite, CatchesAProductWithTheDigitsOfF16) {
  const auto narrow = [](const ProductStep& step, Memory& memory) {
    for (float& x : std::span(memory.at(step.inputs[0]), step.inputs[0].shape.elements())) {
      x = portable::from_f16(portable::to_f16(x));
    }
    run(step, memory);
  };
  EXPECT_TRUE(judge<ProductStep>({"batched_matmul", "[6, 5000]"}, narrow).caught("against a bound"));
}

}  // namespace
}  // namespace skerry
