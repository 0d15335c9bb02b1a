#include <cmath>
#include <numeric>

#include "engine/fit.h"
#include "engine/tiny_model.h"
#include "text/grammar/grammar.h"

namespace skerry::testing {
namespace {

using ::testing::MatchesRegex;

TEST(Constraints, AGrammarBindsOnlyItsOwnRequest) {
  Engine engine = tiny_engine();
  const Request free = seeded_request(random_tokens(20, 1), 30);
  Request bound = free;
  std::string text;
  bound.on_text = [&](std::string_view more) { text += more; };
  bound.grammar = engine.grammars().get("", R"(root ::= [a-f]{5} "-" [0-9]{3})");
  const std::vector<Completion> done = run_together(engine, {free, bound, free});
  EXPECT_THAT(text, MatchesRegex("[a-f]{5}-[0-9]{3}"));
  EXPECT_EQ(done[1].reason, FinishReason::end_token);
  EXPECT_EQ(done[0].tokens, alone(free));
  EXPECT_EQ(done[2].tokens, done[0].tokens);
}

TEST(Constraints, AGrammarWithNoTokenLeftEndsItsRequestWithAnError) {
  Engine engine = tiny_engine();
  Request request = seeded_request({1}, 5);
  request.grammar = engine.grammars().get("", R"(root ::= "ab")");
  request.sampling.logit_bias['b'] = -INFINITY;
  EXPECT_THAT(engine.complete(request).error, ::testing::HasSubstr("no token is left"));
}

TEST(Constraints, ReasoningIsClosedAtItsLimit) {
  Request request = seeded_request({1}, 9);
  const Tokens unlimited = alone(request);
  request.reasoning_limit = {.tokens = 4, .opener = unlimited[0], .closer = 256};
  const Tokens limited = alone(request);
  EXPECT_EQ(std::ranges::find(limited, 256) - limited.begin(), 4);
  EXPECT_EQ(std::ranges::count(limited, 256), 1);
  request.reasoning_limit->opener = 257;
  EXPECT_EQ(alone(request), unlimited);
}

TEST(Logprobs, AreTheLogSoftmaxOfTheLogits) {
  Request request = seeded_request({1, 2, 3}, 4);
  std::vector<float> logits;
  int calls = 0;
  request.on_logits = [&](int, std::span<const float> row) { logits.assign(row.begin(), row.end()); };
  request.alternatives = 3;
  request.on_logprobs = [&](std::span<const TokenLogprob> tokens) {
    ASSERT_EQ(tokens.size(), 4u);
    const double total =
        std::accumulate(logits.begin(), logits.end(), 0.0, [](double s, float x) { return s + std::exp(x); });
    for (const auto& [token, logprob] : tokens) EXPECT_NEAR(logprob, logits[token] - std::log(total), 1e-5);
    for (int rank = 0; rank < 3; ++rank) {
      EXPECT_EQ(std::ranges::count_if(logits, [&](float x) { return x > logits[tokens[1 + rank].token]; }), rank);
    }
    ++calls;
  };
  alone(request);
  EXPECT_EQ(calls, 4);
}

class CountingDevice : public WatchedDevice {
 public:
  std::shared_ptr<Buffer> load(const Variable& variable) override {
    reads += variable.source ? 1 : 0;
    std::shared_ptr<Buffer> buffer = WatchedDevice::load(variable);
    buffers.emplace_back(buffer, byte_size(variable.type, variable.shape.elements()));
    return buffer;
  }

  size_t held() const {
    size_t bytes = 0;
    for (const auto& [buffer, size] : buffers) bytes += buffer.expired() ? 0 : size;
    return bytes;
  }

  int reads = 0;
  std::vector<std::pair<std::weak_ptr<Buffer>, size_t>> buffers;
};

TEST(Loading, TakesThreeSteps) {
  const auto device = std::make_shared<CountingDevice>();
  Engine engine(tiny_model(), device, {}, LoadStep::fit);
  const Request request = seeded_request({1, 2}, 5);
  EXPECT_EQ(device->held(), 0u);
  engine.load(LoadStep::alloc);
  EXPECT_EQ(device->held(), engine.fit().bytes());
  EXPECT_EQ(device->reads, 0);
  EXPECT_THAT([&] { engine.add(request); }, fails_with("not been read"));

  double progress = 0;
  engine.load(LoadStep::commit, [&](std::string_view, int64_t done, int64_t total) { progress = 1.0 * done / total; });
  EXPECT_EQ(progress, 1);
  EXPECT_EQ(device->held(), engine.fit().weight_bytes + engine.fit().cache_bytes);
  EXPECT_EQ(engine.complete(request).tokens, alone(request));
}

}  // namespace
}  // namespace skerry::testing
