#include <random>

#include "engine/step_plan.h"
#include "engine/tiny_model.h"

namespace skerry::testing {
namespace {

using ::testing::ElementsAre;

std::vector<int> step_sizes(Engine& engine) {
  std::vector<int> sizes;
  for (const Stretch& stretch : engine.last_plan().stretches()) sizes.push_back(stretch.count);
  return sizes;
}

TEST(Batching, RaggedBatchEqualsEachAlone) {
  std::vector<Request> requests;
  for (const int length : {1, 70, 5, 130, 64}) {
    requests.push_back(seeded_request(random_tokens(length, length), 3 + length % 9, length));
  }
  requests[1].sampling.repeat_penalty = 3;
  requests[2].sampling.temperature = 0;
  Engine engine = tiny_engine({.batch_tokens = 37});
  const std::vector<Completion> together = run_together(engine, requests);
  for (size_t i = 0; i < requests.size(); ++i) EXPECT_EQ(together[i].tokens, alone(requests[i])) << i;
}

TEST(Batching, LogitsAreTheSameBesideOtherRequestsAndPastTheRowLimit) {
  const auto logits = [](const EngineOptions& options, std::vector<Request> others) {
    std::vector<float> values;
    int next = 10;
    Request& request = others.emplace_back(seeded_request(random_tokens(300, 1), 4));
    request.logits_from = next;
    request.on_logits = [&](int position, std::span<const float> row) {
      EXPECT_EQ(position, next++);
      values.insert(values.end(), row.begin(), row.end());
    };
    Engine engine = tiny_engine(options);
    run_together(engine, others);
    return values;
  };
  const std::vector<float> one_at_a_time = logits({.batch_tokens = 1}, {});
  EXPECT_EQ(one_at_a_time.size(), (290 + 3) * kVocabulary);
  EXPECT_TRUE(logits({}, {seeded_request(random_tokens(20, 2), 9)}) == one_at_a_time);
}

TEST(Batching, DecodingGoesFirstAndLongPromptsAreCut) {
  Engine engine = tiny_engine({.batch_tokens = 32});
  engine.add(seeded_request({1}, 50));
  engine.step();
  engine.add(seeded_request(random_tokens(70, 1), 50));
  for (const int prompt_share : {31, 31, 8, 1}) {
    engine.step();
    EXPECT_THAT(step_sizes(engine), ElementsAre(1, prompt_share));
  }
}

TEST(Batching, RequestsBeyondTheLimitWait) {
  Engine engine = tiny_engine({.max_sequences = 2});
  for (const int count : {1, 2, 2}) engine.add(seeded_request(random_tokens(3, count), count));
  engine.step();
  EXPECT_THAT(step_sizes(engine), ElementsAre(3, 3));
}

TEST(PrefixReuse, ANextTurnComputesOnlyWhatIsNew) {
  Engine engine = tiny_engine();
  const Tokens prompt = random_tokens(90, 1);
  const Completion first = engine.complete(seeded_request(prompt, 10));
  EXPECT_EQ(first.reused_tokens, 0);
  const Request next = seeded_request(joined(joined(prompt, first.tokens), {7, 8, 9}), 10);
  const Completion second = engine.complete(next);
  EXPECT_EQ(second.reused_tokens, 99);  // the last token drawn was never fed back
  EXPECT_EQ(second.tokens, alone(next));
}

TEST(PrefixReuse, RunningRequestsShareWholePagesOnly) {
  Engine engine = tiny_engine();
  const Tokens shared = random_tokens(150, 1);
  Request first = seeded_request(shared, 12);
  const Tokens expected = alone(first);
  Tokens drawn;
  first.on_token = [&](int32_t token) { drawn.push_back(token); };
  engine.add(first);
  engine.step();
  const Request second = seeded_request(joined(shared, {1, 2}), 20, 2);
  const Completion completion = engine.complete(second);
  EXPECT_EQ(completion.reused_tokens, 128);
  EXPECT_EQ(completion.tokens, alone(second));
  EXPECT_EQ(drawn, expected);
}

TEST(PrefixReuse, APageAfterADifferentStartIsNotShared) {
  Engine engine = tiny_engine();
  const Tokens rest = random_tokens(70, 1);
  engine.complete(seeded_request(joined(random_tokens(64, 2), rest), 1));
  EXPECT_EQ(engine.complete(seeded_request(joined(random_tokens(64, 3), rest), 1)).reused_tokens, 0);
}

TEST(PrefixReuse, TheLeastRecentlyUsedGoesFirst) {
  Engine engine = tiny_engine({.context = 192});
  const auto reused = [&](uint32_t which) {
    return engine.complete(seeded_request(random_tokens(60, which), 1)).reused_tokens;
  };
  for (const uint32_t which : {1, 2, 3}) EXPECT_EQ(reused(which), 0);
  EXPECT_EQ(reused(1), 59);
  EXPECT_EQ(reused(4), 0);
  EXPECT_EQ(reused(1), 59);
  EXPECT_EQ(reused(3), 59);
  EXPECT_EQ(reused(2), 0);
}

TEST(Preemption, AllFinishWithTheirOwnTokensInACacheForOne) {
  const std::vector requests = {seeded_request(random_tokens(40, 1), 200, 1),
                                seeded_request(random_tokens(40, 2), 200, 2)};
  Engine engine = tiny_engine({.context = 256});
  std::vector<Tokens> drawn(2);
  for (size_t i = 0; i < 2; ++i) {
    Request request = requests[i];
    request.on_token = [&drawn, i](int32_t token) { drawn[i].push_back(token); };
    engine.add(request);
  }
  for (int step = 0; step < 150; ++step) engine.step();
  EXPECT_EQ(drawn[0].size(), 150);
  EXPECT_EQ(drawn[1].size(), 89);  // it stopped when both needed a third page
  while (engine.step()) {
  }
  for (size_t i = 0; i < 2; ++i) EXPECT_EQ(drawn[i], alone(requests[i]));
}

TEST(Preemption, RandomTrafficMixesNothingUp) {
  std::mt19937 random(7);
  Engine engine = tiny_engine({.context = 256, .cache_tokens = 384, .batch_tokens = 48});
  constexpr int kRequests = 30;
  std::vector<Request> requests;
  std::vector<std::optional<Completion>> completions(kRequests);
  for (int i = 0; i < kRequests; ++i) {
    const Tokens start = random_tokens(random() % 140, random() % 3);
    requests.push_back(seeded_request(joined(start, random_tokens(1 + random() % 3, i)), 1 + random() % 70, i));
    Request request = requests.back();
    request.on_finish = [&completions, i](const Completion& completion) {
      EXPECT_FALSE(completions[i]);
      completions[i] = completion;
    };
    const RequestId id = engine.add(request);
    for (int steps = random() % 12; steps > 0; --steps) engine.step();
    if (i % 5 == 4) engine.cancel(id - random() % 4);
  }
  while (engine.step()) {
  }
  for (int i = 0; i < kRequests; ++i) {
    ASSERT_TRUE(completions[i]) << i;
    if (completions[i]->reason == FinishReason::cancelled) requests[i].max_tokens = completions[i]->tokens.size();
    EXPECT_EQ(completions[i]->tokens, alone(requests[i])) << i;
  }
  // No page has leaked.
  EXPECT_EQ(engine.complete(seeded_request(random_tokens(256, 99), 1)).tokens.size(), 1);
}

TEST(Cancel, AQueuedRequestNeverRunsAndTheOtherIsUntouched) {
  Engine engine = tiny_engine({.max_sequences = 1});
  Request running = seeded_request({1, 2}, 6), queued = seeded_request({3}, 6);
  const Tokens expected = alone(running);
  RequestId queued_id = 0;
  std::optional<Completion> cancelled;
  queued.on_finish = [&](const Completion& completion) { cancelled = completion; };
  running.on_token = [&](int32_t) { queued_id == 0 ? void(queued_id = engine.add(queued)) : engine.cancel(queued_id); };
  EXPECT_EQ(engine.complete(running).tokens, expected);
  ASSERT_TRUE(cancelled);
  EXPECT_EQ(cancelled->reason, FinishReason::cancelled);
  EXPECT_TRUE(cancelled->tokens.empty());
  EXPECT_FALSE(engine.step());
}

TEST(Cancel, StopsALongPromptAndKeepsWhatWasRead) {
  Engine engine = tiny_engine({.batch_tokens = 64});
  const Request request = seeded_request(random_tokens(200, 1), 1);
  const RequestId id = engine.add(request);
  engine.step();
  engine.cancel(id);
  EXPECT_FALSE(engine.step());
  EXPECT_EQ(engine.complete(request).reused_tokens, 64);
}

TEST(Cancel, ACallbackThatThrowsLeavesOthersRight) {
  Engine engine = tiny_engine();
  Request failing = seeded_request({1}, 5), other = seeded_request({2}, 5);
  const Tokens expected = alone(other);
  Tokens drawn;
  other.on_token = [&](int32_t token) { drawn.push_back(token); };
  bool added = false;
  failing.on_token = [&](int32_t) { std::exchange(added, true) ? fail("broken pipe") : void(engine.add(other)); };
  EXPECT_THAT([&] { engine.complete(failing); }, fails_with("broken pipe"));
  while (engine.step()) {
  }
  EXPECT_EQ(drawn, expected);
}

TEST(Batching, AShortPromptPassesALongOneAndAnEqualOneSharesIt) {
  Engine engine = tiny_engine({.cache_tokens = 4096, .batch_tokens = 32});
  std::vector<Request> requests(2, seeded_request(random_tokens(900, 1), 3));
  requests.push_back(seeded_request(random_tokens(50, 2), 3));
  const Tokens expected = alone(requests[2]);
  std::string order;
  for (const char name : {'0', '1', '2'}) requests[name - '0'].on_token = [&, name](int32_t) { order += name; };
  const std::vector<Completion> done = run_together(engine, requests);
  EXPECT_THAT(order, ::testing::StartsWith("2220"));
  EXPECT_GT(done[1].reused_tokens, 800);
  EXPECT_EQ(done[2].tokens, expected);
}

}  // namespace
}  // namespace skerry::testing
