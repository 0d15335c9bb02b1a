#include <algorithm>
#include <cmath>
#include <set>

#include "engine/tiny_model.h"

namespace skerry::testing {
namespace {

constexpr float kInfinity = std::numeric_limits<float>::infinity();

TEST(Sampling, ASeedRepeatsAndOthersDiffer) {
  EXPECT_EQ(alone(seeded_request({1}, 20, 5)), alone(seeded_request({1}, 20, 5)));
  EXPECT_NE(alone(seeded_request({1}, 20, 5)), alone(seeded_request({1}, 20, 6)));
  EXPECT_NE(alone(seeded_request({1}, 20, -1)), alone(seeded_request({1}, 20, -1)));
}

TEST(Sampling, SuccessiveDrawsAndSeedsFollowTheSoftmax) {
  // With two tokens left, each draw is a coin whose odds the logits give.
  Engine engine = tiny_engine();
  double expected = 0, variance = 0, seen = 0;
  for (int seed = 0; seed < 40; ++seed) {
    Request request = seeded_request({1}, 25, seed);
    request.sampling.temperature = 2;
    request.sampling.logit_bias = {{10, 200}, {20, 202}};
    request.on_logits = [&](int, std::span<const float> logits) {
      const double chance = 1 / (1 + std::exp((logits[20] + 2 - logits[10]) / 2));
      expected += chance;
      variance += chance * (1 - chance);
    };
    seen += std::ranges::count(engine.complete(request).tokens, 10);
  }
  EXPECT_NEAR(seen, expected, 4 * std::sqrt(variance));
}

TEST(Sampling, PenaltiesFollowTheirDefinition) {
  for (const int window : {-1, 6}) {
    Request request = seeded_request(random_tokens(9, 1), 100);
    request.sampling = {.temperature = 0,
                        .repeat_penalty = 1.1f,
                        .repeat_last_n = window,
                        .presence_penalty = 0.3f,
                        .frequency_penalty = 0.2f,
                        .logit_bias = {{5, 3}, {request.prompt[8], 2}},
                        .ignore_eos = true};
    Tokens sequence = request.prompt;
    int changed = 0;
    request.logits_from = 8;
    request.on_logits = [&](int, std::span<const float> raw) {
      std::vector<float> logits(raw.begin(), raw.end());
      for (int token = 0; token < kVocabulary; ++token) {
        const int count = std::count(window < 0 ? sequence.begin() : sequence.end() - window, sequence.end(), token);
        if (count > 0) logits[token] = (raw[token] > 0 ? raw[token] / 1.1f : raw[token] * 1.1f) - 0.3f - 0.2f * count;
      }
      for (const auto& [token, bias] : request.sampling.logit_bias) logits[token] += bias;
      logits[kEndToken] = -kInfinity;
      sequence.push_back(std::ranges::max_element(logits) - logits.begin());
      changed += sequence.back() != std::ranges::max_element(raw) - raw.begin() ? 1 : 0;
    };
    const Tokens drawn = alone(request);
    EXPECT_EQ(drawn, Tokens(sequence.begin() + 9, sequence.end()));
    EXPECT_GT(changed, 10);
  }
}

TEST(Sampling, TheFileGivesDefaultsAndTheRequestOverridesThem) {
  ModelFile file = tiny_model();
  file.metadata.set("general.sampling.top_k", 1);
  Engine engine(file, std::make_shared<WatchedDevice>());
  Request greedy = seeded_request({1}, 20), by_default = greedy;
  greedy.sampling.temperature = 0;
  by_default.sampling.top_k.reset();
  EXPECT_EQ(engine.complete(by_default).tokens, alone(greedy));
  EXPECT_NE(engine.complete(seeded_request({1}, 20)).tokens, alone(greedy));
}

TEST(Requests, BadOnesAreRefusedByName) {
  Engine engine = tiny_engine({.context = 100});
  const auto refuses = [&](const Request& request, const std::string& message) {
    EXPECT_THAT([&] { engine.add(request); }, fails_with(message));
  };
  refuses({}, "no tokens");
  refuses({.prompt = random_tokens(101, 1)}, "has 101 tokens, but the context holds only 100");
  refuses({.prompt = {1, kVocabulary}}, "from 0 to 259, but is 260");
  refuses({.prompt = {-1}}, "but is -1");
  refuses({.prompt = {1}, .max_tokens = -2}, "max_tokens");
  refuses({.prompt = {1}, .sampling = {.temperature = NAN}}, "temperature");
  refuses({.prompt = {1}, .sampling = {.top_k = -2}}, "top_k");
  refuses({.prompt = {1}, .sampling = {.top_p = 1.5f}}, "top_p");
  refuses({.prompt = {1}, .sampling = {.min_p = -1}}, "min_p");
  refuses({.prompt = {1}, .sampling = {.repeat_penalty = 0}}, "repeat_penalty");
  refuses({.prompt = {1}, .sampling = {.logit_bias = {{kVocabulary, 1}}}}, "logit_bias");
  refuses({.prompt = {1}, .sampling = {.logit_bias = {{1, kInfinity}}}}, "logit_bias");
  EXPECT_FALSE(engine.step());
}

TEST(Requests, EndAtAnEndTokenUnlessItIsIgnored) {
  Request request{.prompt = {1}, .max_tokens = 5, .sampling = {.logit_bias = {{kEndToken, 100}}}};
  request.on_text = [](std::string_view text) { ADD_FAILURE() << text; };
  const Completion ended = tiny_engine().complete(request);
  EXPECT_EQ(ended.reason, FinishReason::end_token);
  EXPECT_EQ(ended.tokens, Tokens{kEndToken});

  request.on_text = nullptr;
  request.sampling.ignore_eos = true;
  const Completion ignored = tiny_engine().complete(request);
  EXPECT_EQ(ignored.reason, FinishReason::max_tokens);
  EXPECT_THAT(ignored.tokens, ::testing::AllOf(::testing::SizeIs(5), ::testing::Each(::testing::Ne(kEndToken))));
}

TEST(Requests, EndWhenTheContextIsFull) {
  for (const int prompt : {60, 64}) {
    const Completion completion = tiny_engine({.context = 64}).complete(seeded_request(random_tokens(prompt, 1), 100));
    EXPECT_EQ(completion.reason, FinishReason::context_full);
    EXPECT_EQ(completion.tokens.size(), 65 - prompt);
  }
}

TEST(Requests, TextEndsBeforeAStopStringThatSpansTokens) {
  Request request = seeded_request({1}, 30);
  for (int letter = 'A'; letter <= 'Z'; ++letter) request.sampling.logit_bias[letter] = 100;
  const Tokens tokens = alone(request);
  const std::string whole(tokens.begin(), tokens.end());
  const auto stream = [&](const std::string& stop, FinishReason reason) {
    std::string text;
    request.stop = {stop};
    request.on_text = [&](std::string_view piece) { text += piece; };
    EXPECT_EQ(tiny_engine().complete(request).reason, reason);
    return text;
  };
  const std::string stop = whole.substr(12, 4);
  EXPECT_EQ(stream(stop, FinishReason::stop_string), whole.substr(0, whole.find(stop)));
  EXPECT_EQ(stream(whole.substr(27) + "!", FinishReason::max_tokens), whole);
}

TEST(Requests, ARowPastTheTokenizerHasNoText) {
  Request request = seeded_request({1}, 3);
  request.sampling.logit_bias = {{kVocabulary - 1, 100}};
  request.on_text = [](std::string_view text) { ADD_FAILURE() << text; };
  EXPECT_EQ(alone(request), Tokens(3, kVocabulary - 1));
}

TEST(Requests, AModelWithoutATokenizerGivesTokensButNoText) {
  ModelFile file = tiny_model();
  file.metadata.set("tokenizer.ggml.tokens", std::vector<std::string>());
  Engine engine(file, std::make_shared<WatchedDevice>());
  EXPECT_EQ(engine.complete(seeded_request({1}, 4)).tokens.size(), 4);
  EXPECT_THAT([&] { engine.add({.prompt = {1}, .stop = {"x"}}); }, fails_with("tiny.gguf: the model has no tokenizer"));
}

}  // namespace
}  // namespace skerry::testing
