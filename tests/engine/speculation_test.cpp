// Drafts change no token. The expected answers come from the same engine with drafting off.
#include <unistd.h>

#include <cmath>
#include <random>

#include "backends/devices.h"
#include "engine/fit.h"
#include "engine/tiny_model.h"
#include "files/convert/convert.h"
#include "files/derived_tensors.h"
#include "text/grammar/grammar.h"

namespace skerry::testing {
namespace {

ModelFile windowed_model() { return tiny_windowed_model(40); }

// The layers are copies of the tiny model's two, and the head has the one with attention.
ModelFile model_with_head(int layers) {
  ModelFile file = tiny_recurrent_model();
  file.metadata.set("qwen35.block_count", layers + 1);
  file.metadata.set("qwen35.nextn_predict_layers", 1);
  const std::vector<FileTensor> tiny = file.tensors;
  std::string prefix;
  for (int layer = 2; layer <= layers; ++layer) {
    prefix = "blk." + std::to_string(layer) + ".";
    for (const FileTensor& tensor : tiny) {
      if (!tensor.name.starts_with(layer == layers || layer % 2 == 1 ? "blk.1." : "blk.0.")) continue;
      const std::string name = prefix + tensor.name.substr(6);
      file.tensors.emplace_back(layer == layers ? random_tensor(name, tensor.shape) : tensor).name = name;
    }
  }
  for (const char* name : {"nextn.enorm.weight", "nextn.hnorm.weight", "nextn.shared_head_norm.weight"})
    file.tensors.push_back(random_tensor(prefix + name, {32}));
  file.tensors.push_back(random_tensor(prefix + "nextn.eh_proj.weight", {32, 64}));
  return file;
}

ModelFile shallow_with_head() { return model_with_head(2); }

// A model on disk, for as long as this lives.
struct SavedModel {
  explicit SavedModel(const ModelFile& file) { convert({{file, find_mix("f32"), path}}, 1); }
  ~SavedModel() { std::filesystem::remove(path); }

  const std::string path = ::testing::TempDir() + "a draft model " + std::to_string(getpid()) + ".gguf";
};

// Often agrees with the model, and often does not.
ModelFile rough_copy(ModelFile file) {
  for (FileTensor& tensor : file.tensors) {
    if (tensor.name.ends_with("ffn_down.weight")) tensor = in_f32(tensor, [](float weight) { return weight / 2; });
  }
  return file;
}

// Of three letters, so that even a guess is often right.
Request narrow_request(Tokens prompt, int count, int64_t seed = 1) {
  Request request = seeded_request(std::move(prompt), count, seed);
  request.sampling.logit_bias = {{'a', 30}, {'c', 30}, {'d', 30}};
  return request;
}

struct Case {
  const char* name;
  ModelFile (*model)();
  std::string draft;
  ModelFile (*drafter)() = nullptr;
};

class Speculation : public ::testing::TestWithParam<Case> {
 protected:
  Speculation() {
    if (GetParam().drafter != nullptr) saved_.emplace(rough_copy(GetParam().drafter()));
  }

  std::unique_ptr<Engine> open(EngineOptions options, const char* device = "reference") const {
    if (options.draft != "none") options.draft = saved_ ? saved_->path : GetParam().draft;
    if (options.cache_tokens == 0) options.cache_tokens = 4096;
    return std::make_unique<Engine>(GetParam().model(), open_device(device, {.threads = 1}), options);
  }

  Completion plainly(const Request& request) const { return open({.draft = "none"})->complete(request); }

  // Some drafted tokens must have been accepted, and some not.
  Completion expect_as_plain(Engine& engine, const Request& request) const {
    const Completion drafted = engine.complete(request), plain = plainly(request);
    EXPECT_EQ(drafted.tokens, plain.tokens);
    EXPECT_EQ(drafted.reason, plain.reason);
    EXPECT_GT(drafted.accepted_tokens, 0);
    EXPECT_LT(drafted.accepted_tokens, drafted.drafted_tokens);
    EXPECT_EQ(plain.drafted_tokens, 0);
    return drafted;
  }

 private:
  std::optional<SavedModel> saved_;
};

TEST_P(Speculation, GivesThePlainTokensAndLogprobsInFewerSteps) {
  for (const float temperature : {0.0f, 1.0f}) {
    Request request = narrow_request(random_tokens(50, 1), 100);
    request.sampling.temperature = temperature;
    std::vector<float> logprobs, plain_logprobs;
    request.on_logprobs = [&](std::span<const TokenLogprob> all) { plain_logprobs.push_back(all[0].logprob); };
    const Tokens plain = plainly(request).tokens;
    request.on_logprobs = [&](std::span<const TokenLogprob> all) { logprobs.push_back(all[0].logprob); };
    Completion done;
    request.on_finish = [&](const Completion& completion) { done = completion; };
    const auto engine = open({.snapshot_bytes = 0, .draft_tokens = 3});
    engine->add(request);
    int steps = 1;
    while (engine->step()) ++steps;
    EXPECT_EQ(done.tokens, plain);
    EXPECT_THAT(logprobs, ::testing::Pointwise(::testing::FloatNear(5e-3f), plain_logprobs));
    EXPECT_EQ(steps, 100 - done.accepted_tokens);
    EXPECT_LT(steps, 95);
  }
}

TEST_P(Speculation, PenaltiesCountOnlyWhatIsAccepted) {
  for (const int last_n : {3, -1}) {
    Request request = narrow_request(random_tokens(100, 1), 50);
    request.sampling.frequency_penalty = 0.7f;
    request.sampling.repeat_last_n = last_n;
    expect_as_plain(*open({.draft_tokens = 5}), request);
  }
}

TEST_P(Speculation, ObeysAGrammarAndAReasoningLimit) {
  const auto engine = open({.draft_tokens = 4});
  Request request = narrow_request({1}, 100);
  request.grammar = engine->grammars().get("", R"(root ::= ([ac]{5} "-" [cd]{2}){6})");
  EXPECT_EQ(expect_as_plain(*engine, request).reason, FinishReason::end_token);
  request.grammar = nullptr;
  for (const int limit : {20, 21, 22}) {
    request.max_tokens = 30;
    request.reasoning_limit = {.tokens = limit, .closer = 256};
    EXPECT_EQ(expect_as_plain(*engine, request).tokens[limit], 256);
  }
}

TEST_P(Speculation, StopsWithinADraftAndTheNextTurnGoesOnFromThere) {
  const Request unstopped = narrow_request(random_tokens(60, 1), 60);
  const Tokens whole = plainly(unstopped).tokens;
  for (int end = 40; end < 46; ++end) {
    const auto engine = open({.draft_tokens = 6});
    Request request = unstopped;
    request.stop = {std::string(whole.begin() + 10, whole.begin() + end)};
    const Completion done = expect_as_plain(*engine, request);
    ASSERT_EQ(done.reason, FinishReason::stop_string);
    const Request next = seeded_request(joined(request.prompt, done.tokens), 8);
    EXPECT_EQ(engine->complete(next).tokens, plainly(next).tokens);
  }
}

TEST_P(Speculation, FillsTheContextExactly) {
  const Request request = narrow_request(random_tokens(100, 1), 100);
  const Completion done = open({.context = 128, .cache_tokens = 128, .draft_tokens = 14})->complete(request);
  EXPECT_EQ(done.reason, FinishReason::context_full);
  EXPECT_EQ(done.tokens, plainly(narrow_request(request.prompt, 29)).tokens);
}

TEST_P(Speculation, ACallbackThatThrowsLeavesEveryAnswerRight) {
  const auto engine = open({.draft_tokens = 4});
  std::vector<Request> requests{narrow_request({1}, 40), narrow_request(random_tokens(70, 1), 40, 2)};
  std::vector<Tokens> answers(2);
  for (const int i : {0, 1}) {
    Request request = requests[i];
    request.on_token = [&answers, i](int32_t token) {
      answers[i].push_back(token);
      require(answers[i].size() % 7 != 0, "broken pipe");
    };
    engine->add(request);
  }
  for (bool more = true; more;) {
    try {
      more = engine->step();
    } catch (const Error& error) {
      ASSERT_STREQ(error.what(), "broken pipe");
    }
  }
  for (const int i : {0, 1}) EXPECT_EQ(answers[i], plainly(requests[i]).tokens);
}

// The cache is too small for all at once, and requests continue earlier ones.
TEST_P(Speculation, RandomTrafficGivesThePlainTokens) {
  int accepted = 0, reused = 0;
  for (const int length : {0, 2, 9}) {
    std::mt19937 random(length);
    const auto engine = open({.context = 320,
                              .cache_tokens = GetParam().model == windowed_model ? 1280 : 512,
                              .batch_tokens = 24 + 10 * length,
                              .draft_tokens = length});
    std::vector<Request> requests;
    std::vector<Completion> done(8);
    for (int i = 0; i < std::ssize(done); ++i) {
      const int earlier = static_cast<int>(random() % (i + 1));
      Tokens start = earlier < i ? joined(requests[earlier].prompt, done[earlier].tokens) : random_tokens(100, i);
      start.resize(std::min<size_t>(start.size(), 220));
      Request request = requests.emplace_back(narrow_request(joined(start, {i}), 1 + random() % 80, i));
      request.on_finish = [&done, i](const Completion& completion) { done[i] = completion; };
      engine->add(request);
      for (int steps = random() % 25; steps > 0; --steps) engine->step();
    }
    while (engine->step()) {
    }
    for (size_t i = 0; i < done.size(); ++i) {
      EXPECT_EQ(done[i].tokens, plainly(requests[i]).tokens) << length << " " << i;
      accepted += done[i].accepted_tokens;
      reused += done[i].reused_tokens;
    }
    EXPECT_EQ(engine->complete(seeded_request(random_tokens(319, 99), 1)).tokens.size(), 1);  // nothing has leaked
  }
  EXPECT_GT(accepted, 50);
  EXPECT_GT(reused, 0);
}

// Pearson's test of four tokens together, against the softmax of the logits of a plain engine.
TEST_P(Speculation, SamplesFromTheModelsDistribution) {
  constexpr int kLength = 4, kOutcomes = 1 << kLength, kSamples = 1000;
  constexpr double kTemperature = 2, kCritical = 37.7;  // for 15 degrees of freedom, at 0.1%
  const Tokens prompt{'a', 'c', 'a', 'a', 'c', 'c', 'a', 'c'};
  std::array<int, kOutcomes> seen{};
  int accepted = 0, drafted = 0;
  const auto engine = open({.draft_tokens = 2}, "cpu"), plain = open({.draft = "none"});
  for (int seed = 0; seed < kSamples; ++seed) {
    Request request = seeded_request(prompt, kLength, seed);
    request.sampling.temperature = kTemperature;
    request.sampling.logit_bias = {{'a', 100}, {'c', 100}};
    const Completion done = engine->complete(request);
    int outcome = 0;
    for (int i = 0; i < kLength; ++i) outcome |= (done.tokens[i] == 'c' ? 1 : 0) << i;
    ++seen[outcome];
    accepted += done.accepted_tokens;
    drafted += done.drafted_tokens;
  }
  double statistic = 0;
  for (int outcome = 0; outcome < kOutcomes; ++outcome) {
    Tokens tokens = prompt;
    for (int i = 0; i < kLength; ++i) tokens.push_back((outcome >> i & 1) != 0 ? 'c' : 'a');
    double expected = kSamples;
    const auto weigh = [&](int position, std::span<const float> logits) {
      if (position + 1 == std::ssize(tokens)) return;
      const int32_t token = tokens[position + 1], other = 'a' + 'c' - token;
      expected /= 1 + std::exp((logits[other] - logits[token]) / kTemperature);
    };
    plain->complete({.prompt = tokens, .max_tokens = 0, .on_logits = weigh, .logits_from = int(prompt.size()) - 1});
    statistic += std::pow(seen[outcome] - expected, 2) / expected;
  }
  EXPECT_LT(statistic, kCritical);
  EXPECT_GT(accepted, kSamples / 4);
  EXPECT_GT(drafted - accepted, kSamples / 40);
}

INSTANTIATE_TEST_SUITE_P(, Speculation,
                         ::testing::Values(Case{"Ngram", tiny_model, "ngram"},
                                           Case{"NgramWindowed", windowed_model, "ngram"},
                                           Case{"NgramRecurrent", tiny_recurrent_model, "ngram"},
                                           Case{"Head", shallow_with_head, "mtp"},
                                           Case{"ModelWindowed", windowed_model, "", windowed_model},
                                           Case{"ModelRecurrent", tiny_recurrent_model, "", tiny_recurrent_model},
                                           Case{"RecurrentForDense", tiny_model, "", tiny_recurrent_model}),
                         [](const auto& info) { return info.param.name; });

Engine drafting_engine(ModelFile file, const std::string& draft, int tokens = 0) {
  return {std::move(file), open_device("reference"), {.cache_tokens = 8192, .draft = draft, .draft_tokens = tokens}};
}

// Which it can be only if its own cache and state roll back rightly, and it samples as the model does.
TEST(Drafts, OfAModelForItselfAreAlwaysRight) {
  for (const ModelFile& file : {tiny_model(), windowed_model(), tiny_recurrent_model()}) {
    const SavedModel saved(file);
    Engine engine = drafting_engine(file, saved.path);
    for (const Completion& done : run_together(
             engine, {seeded_request(random_tokens(90, 1), 100), seeded_request(random_tokens(9, 2), 120, 2)})) {
      EXPECT_EQ(done.accepted_tokens, done.drafted_tokens);
      EXPECT_GT(done.accepted_tokens, 50);
    }
  }
}

TEST(Drafts, ThatFailBecomeRareAndStillAreTriedAgain) {
  Request request = seeded_request(random_tokens(20, 1), 900);
  std::vector<int> starts;
  request.on_draft = [&](int position, int depth, std::span<const float>) {
    if (depth == 0) starts.push_back(position);
  };
  request.sampling.temperature = 0.3f;
  EXPECT_LT(drafting_engine(shallow_with_head(), "mtp").complete(request).drafted_tokens, 30);
  ASSERT_FALSE(starts.empty());
  EXPECT_GT(starts.back(), 500);
  EXPECT_LT(drafting_engine(tiny_model(), "ngram").complete(seeded_request({1}, 900)).drafted_tokens, 10);
}

TEST(Drafts, GrowWhileTheyAreRightAndShrinkUnderLoad) {
  const auto accepted_share = [](int sequences) {
    Engine engine = drafting_engine(tiny_model(), "ngram");
    Request request = seeded_request({1}, 60);
    request.grammar = engine.grammars().get("", R"(root ::= "skerry "+)");
    return run_together(engine, std::vector(sequences, request))[0].accepted_tokens / 60.0;
  };
  const double alone = accepted_share(1);
  EXPECT_GT(alone, 0.6);
  EXPECT_LT(accepted_share(24), alone - 0.1);
  EXPECT_EQ(accepted_share(40), 0);
}

TEST(Drafts, AHeadIsReadOnlyWhereItIsWanted) {
  const size_t without = drafting_engine(tiny_recurrent_model(), "none").fit().weight_bytes;
  EXPECT_EQ(drafting_engine(shallow_with_head(), "ngram").fit().weight_bytes, without);
  EXPECT_GT(drafting_engine(shallow_with_head(), "mtp").fit().weight_bytes, without);
}

TEST(Drafts, ByDefaultAHeadIsKeptOnlyByADeepModelThatFits) {
  const auto has_head = [](int layers, const SplitOptions& split) {
    const auto bytes = [&](const EngineOptions& options) {
      return Engine(model_with_head(layers), {{open_device("reference")}, open_device("cpu")}, options, LoadStep::fit)
          .fit()
          .weight_bytes;
    };
    return bytes({.split = split}) > bytes({.split = split, .draft = "none"});
  };
  EXPECT_TRUE(has_head(64, {}));
  EXPECT_FALSE(has_head(62, {}));
  EXPECT_FALSE(has_head(64, {.gpu_layers = 40}));
}

TEST(Drafts, ByDefaultAHeadMustEarnThem) {
  Engine engine = drafting_engine(model_with_head(64), "auto"), plain = drafting_engine(model_with_head(64), "none");
  Request request = seeded_request(random_tokens(5, 1), 40);
  request.sampling.temperature = 0.3f;
  int guesses = 0;
  request.on_draft = [&](int, int, std::span<const float>) { ++guesses; };
  const Completion wrong = engine.complete(request);
  EXPECT_EQ(wrong.tokens, plain.complete(request).tokens);
  EXPECT_EQ(wrong.drafted_tokens, 0);
  EXPECT_THAT(guesses, ::testing::AllOf(::testing::Gt(0), ::testing::Lt(10)));

  // Any head is right about a text that a grammar dictates, and this one repeats nothing.
  request.grammar = engine.grammars().get("", R"(root ::= "abcdefghijklmnopqrstuvwxyz0123456789")");
  const Completion right = engine.complete(request);
  EXPECT_EQ(right.tokens, plain.complete(request).tokens);
  EXPECT_GT(right.accepted_tokens, 15);
}

TEST(Drafts, BadChoicesAreRefused) {
  EXPECT_THAT([] { drafting_engine(tiny_recurrent_model(), "mtp"); }, fails_with("has kept its prediction head"));
  EXPECT_THAT([] { drafting_engine(tiny_model(), "ngrams"); }, fails_with("be auto, none, ngram, mtp or a model"));
  EXPECT_THAT([] { drafting_engine(tiny_model(), "ngram", 15); }, fails_with("from 0 to 14, but is 15"));
  ModelFile other = tiny_model();
  const auto listed = other.metadata.strings("tokenizer.ggml.tokens");
  std::vector<std::string> tokens(listed.begin(), listed.end());
  std::swap(tokens[100], tokens[101]);
  other.metadata.set("tokenizer.ggml.tokens", tokens);
  const SavedModel saved(other);
  EXPECT_THAT([&] { drafting_engine(tiny_model(), saved.path); }, fails_with("only the first 100 of 259"));
}

TEST(Drafts, AModelMayBePaddedOtherwise) {
  for (const int rows : {kVocabulary - 1, kVocabulary + 12}) {
    ModelFile other = tiny_model();
    for (FileTensor& tensor : other.tensors) {
      if (tensor.shape[0] == kVocabulary) tensor = random_tensor(tensor.name, {rows, 32});
    }
    const SavedModel saved(other);
    const Request request = seeded_request({1, 2}, 40);
    const Completion done = drafting_engine(tiny_model(), saved.path, 3).complete(request);
    EXPECT_EQ(done.tokens, alone(request));
    EXPECT_GT(done.accepted_tokens, 20);
  }
}

}  // namespace
}  // namespace skerry::testing
