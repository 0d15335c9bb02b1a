// Models whose state is overwritten as a sequence goes: recurrent ones, and windowed ones.
#include <random>

#include "engine/fit.h"
#include "engine/page_pool.h"
#include "engine/step_plan.h"
#include "engine/tiny_model.h"

namespace skerry::testing {
namespace {

constexpr int kWindow = 40;

// One state, as the tiny models declare it.
constexpr int64_t kRecurrentBytes = (2 * 16 * 16 + 4 * 64) * sizeof(float),
                  kWindowBytes = 3 * kPageTokens * 2 * 2 * 16 * 2;

class State : public ::testing::TestWithParam<bool> {
 protected:
  static bool recurrent() { return GetParam(); }
  static ModelFile model() { return recurrent() ? tiny_recurrent_model() : tiny_windowed_model(kWindow); }
  static int64_t snapshots(int count) { return count * (recurrent() ? kRecurrentBytes : kWindowBytes); }

  static std::unique_ptr<Engine> open(EngineOptions options) {
    if (options.cache_tokens == 0) options.cache_tokens = 4096;
    auto engine = std::make_unique<Engine>(model(), std::make_shared<WatchedDevice>(), options);
    EXPECT_TRUE(CacheLayout(read_model(model())->spec(), engine->options(), engine->fit().counts).needs_snapshots());
    return engine;
  }

  // The logits after each token, from one step of an engine with no past, in which a window keeps every position.
  static std::vector<float> lone_logits(const Tokens& tokens, int from) {
    std::vector<float> all;
    const auto keep = [&](int, std::span<const float> row) { all.insert(all.end(), row.begin(), row.end()); };
    Engine engine(model(), std::make_shared<WatchedDevice>(),
                  {.context = 1024, .batch_tokens = 1024, .snapshot_bytes = 0});
    engine.complete({.prompt = tokens, .max_tokens = 0, .on_logits = keep, .logits_from = from});
    return all;
  }

  // A request, and all that it was given.
  struct Watched {
    Request watch(Request request) {
      prompt = request.prompt;
      request.logits_from = std::ssize(prompt) - 1;
      request.on_logits = [this](int, std::span<const float> row) {
        logits.insert(logits.end(), row.begin(), row.end());
      };
      request.on_finish = [this](const Completion& given) { completion = given; };
      return request;
    }

    Tokens all() const { return joined(prompt, completion->tokens); }

    // The reference keeps a state in double precision within a step, and in f32 between two.
    void expect_as_alone() const {
      ASSERT_TRUE(completion);
      const std::vector<float> wanted = lone_logits(all(), std::ssize(prompt) - 1);
      ASSERT_GE(logits.size(), completion->tokens.size() * kVocabulary);
      float worst = 0;
      for (size_t i = 0; i < logits.size(); ++i) worst = std::max(worst, std::abs(logits[i] - wanted[i]));
      EXPECT_LE(worst, recurrent() ? 5e-3f : 0);
    }

    Tokens prompt;
    std::vector<float> logits;
    std::optional<Completion> completion;
  };

  static Watched checked(Engine& engine, Tokens prompt, int count) {
    Watched watched;
    engine.complete(watched.watch(seeded_request(std::move(prompt), count)));
    watched.expect_as_alone();
    return watched;
  }

  static int reused(Engine& engine, Tokens prompt) {
    return checked(engine, std::move(prompt), 2).completion->reused_tokens;
  }
};

TEST_P(State, ANextTurnComputesOnlyWhatIsNew) {
  const auto engine = open({});
  const Watched first = checked(*engine, random_tokens(90, 1), 10);
  EXPECT_EQ(reused(*engine, joined(first.all(), {7, 8, 9})), 99);
}

TEST_P(State, AConversationLessItsLastReasoningReusesItsPrefix) {
  const auto engine = open({.max_sequences = 1});
  const Tokens opens_reasoning{1, 2};
  Tokens conversation = random_tokens(150, 1);
  int settled = 0;
  for (int turn = 0; turn < 4; ++turn) {
    const Watched answer = checked(*engine, joined(conversation, opens_reasoning), 70);
    EXPECT_LE(answer.completion->reused_tokens, settled);
    EXPECT_GT(answer.completion->reused_tokens, settled - kPageTokens - 8);
    settled = std::ssize(conversation);
    conversation = joined(conversation, random_tokens(43, 10 + turn));
  }
}

TEST_P(State, ASharedStartIsReusedOnceTwoPromptsHavePartedThere) {
  const auto engine = open({});
  const auto prompt = [](uint32_t which) { return joined(random_tokens(140, 1), random_tokens(100, which)); };
  EXPECT_EQ(reused(*engine, prompt(2)), 0);
  EXPECT_EQ(reused(*engine, prompt(3)), 0);
  std::vector<Watched> together(2);
  for (const uint32_t i : {0, 1}) engine->add(together[i].watch(seeded_request(prompt(4 + i), 3)));
  while (engine->step()) {
  }
  for (const Watched& one : together) {
    one.expect_as_alone();
    EXPECT_EQ(one.completion->reused_tokens, 128);
  }
}

TEST_P(State, SnapshotsKeepWithinTheirBytesAndTheOldestGoes) {
  const auto engine = open({.snapshot_bytes = snapshots(3) - 1});
  EXPECT_EQ(engine->fit().snapshot_bytes, snapshots(2));
  const auto read = [&](uint32_t which) { engine->complete({.prompt = random_tokens(64, which), .max_tokens = 0}); };
  for (const uint32_t which : {1, 2, 3}) read(which);
  EXPECT_EQ(reused(*engine, joined(random_tokens(64, 2), {5})), 64);
  EXPECT_EQ(reused(*engine, joined(random_tokens(64, 1), {5})), 0);

  const auto without = open({.snapshot_bytes = 0});
  EXPECT_EQ(reused(*without, joined(checked(*without, random_tokens(90, 1), 3).all(), {5})), 0);
}

TEST_P(State, ACallbackThatThrowsLeavesOthersRight) {
  const auto engine = open({});
  Request failing = seeded_request({1}, 20);
  int tokens = 0;
  failing.on_token = [&](int32_t) { require(++tokens != 5, "broken pipe"); };
  Watched other;
  engine->add(failing);
  engine->add(other.watch(seeded_request(random_tokens(80, 1), 20)));
  EXPECT_THAT(
      [&] {
        while (engine->step()) {
        }
      },
      fails_with("broken pipe"));
  while (engine->step()) {
  }
  other.expect_as_alone();
}

TEST_P(State, RandomTrafficGivesTheLogitsOfLoneRuns) {
  int reused = 0;
  for (const int seed : {1, 2, 3}) {
    std::mt19937 random(seed);
    // The pages of the cache, or those of the windows, are too few for all who may run.
    const auto engine = open({.context = 320,
                              .cache_tokens = recurrent() ? 512 : 1280,
                              .batch_tokens = 7 + seed * 30,
                              .max_sequences = recurrent() ? 4 : 0,
                              .snapshot_bytes = snapshots(seed == 1 ? 1 : 4)});
    std::vector<Watched> requests(14);
    for (int i = 0; i < std::ssize(requests); ++i) {
      const Watched& earlier = requests[random() % (i + 1)];
      Tokens start = earlier.completion ? earlier.all() : random_tokens(random() % 150, random() % 2);
      start.resize(std::min<size_t>(start.size() - (random() % 2 == 0 ? 0 : start.size() / 4), 220));
      const Request request = seeded_request(joined(start, random_tokens(1 + random() % 20, i)), 1 + random() % 70, i);
      const RequestId id = engine->add(requests[i].watch(request));
      for (int steps = random() % 25; steps > 0; --steps) engine->step();
      if (i % 5 == 4) engine->cancel(id - random() % 3);
    }
    while (engine->step()) {
    }
    for (const Watched& request : requests) {
      request.expect_as_alone();
      reused += request.completion->reused_tokens;
    }
    checked(*engine, random_tokens(319, 99), 1);  // nothing has leaked
  }
  EXPECT_GT(reused, 4 * kPageTokens);  // the traffic does start from snapshots
}

TEST_P(State, APreemptedSequenceGoesOnFromWhereItStopped) {
  const auto engine = open(
      {.context = 320, .cache_tokens = recurrent() ? 448 : 1024, .batch_tokens = 64, .snapshot_bytes = snapshots(2)});
  std::vector<Watched> requests(3);
  for (const uint32_t i : {0, 1, 2}) engine->add(requests[i].watch(seeded_request(random_tokens(20, i), 150)));
  size_t fewest = 3;
  for (int step = 0; step < 140; ++step) {
    engine->step();
    fewest = std::min(fewest, engine->last_plan().stretches().size());
    EXPECT_TRUE(step > 0 || fewest == 3);
  }
  EXPECT_EQ(fewest, 2);
  while (engine->step()) {
  }
  for (const Watched& request : requests) request.expect_as_alone();
}

INSTANTIATE_TEST_SUITE_P(, State, ::testing::Bool(),
                         [](const auto& info) { return info.param ? "Recurrent" : "Windowed"; });

TEST(StateFit, AWindowTakesNoMoreMemoryInALongerContext) {
  const auto bytes = [](int window, int context) {
    return fit_model(*read_model(tiny_windowed_model(window)), {FitDevice{}},
                     {.context = context, .cache_tokens = 1 << 16, .max_sequences = 1})
        .cache_bytes;
  };
  EXPECT_EQ(bytes(kWindow, 512), bytes(kWindow, 1024));
  constexpr int kTokenBytes = 128;
  EXPECT_EQ(bytes(kWindow, 1024), 5 * kWindowBytes + 2048 * kTokenBytes);  // with four snapshots, and one batch
  EXPECT_EQ(bytes(1024, 1024), (1 << 16) * kTokenBytes);
}

TEST(StateFit, SequencesAndSnapshotsLeaveMostOfTheMemoryToTheContext) {
  ModelFile file = tiny_recurrent_model();
  file.metadata.set("qwen35.context_length", 1 << 20);
  const auto fit = [model = read_model(file)](size_t free_bytes, const EngineOptions& options = {}) {
    return fit_model(*model, {FitDevice{{"cuda:0", "", free_bytes, free_bytes}}}, options);
  };
  const Fit roomy = fit(size_t{8} << 30);
  EXPECT_EQ(roomy.options.max_sequences, 256);
  EXPECT_EQ(roomy.options.context, 1 << 20);

  const size_t room = 2 << 20, free = (1 << 30) + roomy.weight_bytes + roomy.working_bytes + room;
  const Fit tight = fit(free);
  EXPECT_LE(tight.cache_bytes, room);
  EXPECT_NEAR(tight.options.context * 64, 0.8 * room, 0.02 * room);
  EXPECT_EQ(tight.options.max_sequences, room / 15 / kRecurrentBytes);
  EXPECT_EQ(fit(free, {.max_sequences = 300}).options.max_sequences, 300);
  EXPECT_THAT([&] { fit(free, {.snapshot_bytes = -1}); }, fails_with("cannot be negative"));
}

}  // namespace
}  // namespace skerry::testing
