// Rows that take the place of a prompt's tokens.
#include "engine/tiny_model.h"
#include "files/derived_tensors.h"

namespace skerry::testing {
namespace {

constexpr int kStart = 50, kCount = 30;  // across a page's end

// The prompt, with placeholders for some of its tokens, and those tokens' own embeddings as rows.
Request with_rows(const Tokens& prompt) {
  const HostTensor table = tiny_model().find("token_embd.weight")->read();
  const std::vector<float> embeddings = widen(table);
  const int64_t width = table.shape[1];
  Request request = seeded_request(prompt, 12);
  std::vector<float> rows;
  for (int32_t& token : std::span(request.prompt).subspan(kStart, kCount)) {
    rows.insert(rows.end(), embeddings.begin() + token * width, embeddings.begin() + (token + 1) * width);
    token = 0;
  }
  request.embedded = {{kStart, std::make_shared<const std::vector<float>>(std::move(rows))}};
  return request;
}

TEST(EmbeddedRows, ActAsTheTokensThatTheyEmbed) {
  const Tokens first = random_tokens(100, 1), second = random_tokens(90, 2);
  Engine engine = tiny_engine({.batch_tokens = 24});
  const auto done = run_together(engine, {seeded_request({7, 8}, 30), with_rows(first), with_rows(second)});
  EXPECT_EQ(done[0].tokens, alone(seeded_request({7, 8}, 30)));
  EXPECT_EQ(done[1].tokens, alone(seeded_request(first, 12)));
  EXPECT_EQ(done[2].tokens, alone(seeded_request(second, 12)));
}

TEST(EmbeddedRows, AreReusedOnlyWhereTheyAreTheSame) {
  const Tokens prompt = random_tokens(140, 1);
  Tokens other = prompt;
  other[kStart + 3] ^= 1;
  ASSERT_EQ(with_rows(prompt).prompt, with_rows(other).prompt);
  Engine engine = tiny_engine();
  engine.complete(with_rows(prompt));
  EXPECT_GE(engine.complete(with_rows(prompt)).reused_tokens, 128);
  const Completion changed = engine.complete(with_rows(other));
  EXPECT_LE(changed.reused_tokens, kStart);
  EXPECT_EQ(changed.tokens, alone(seeded_request(other, 12)));
  EXPECT_LE(engine.complete(seeded_request(with_rows(prompt).prompt, 1)).reused_tokens, kStart);
}

TEST(EmbeddedRows, LeavePenaltiesWorking) {
  Request request = with_rows(random_tokens(85, 1));
  request.max_tokens = 40;
  request.sampling = {.temperature = 0, .presence_penalty = 100};
  Tokens drawn = alone(request);
  std::ranges::sort(drawn);
  EXPECT_EQ(std::ranges::adjacent_find(drawn), drawn.end());
}

TEST(EmbeddedRows, MustFitThePrompt) {
  Engine engine = tiny_engine();
  Request request = with_rows(random_tokens(100, 1));
  request.embedded.push_back(request.embedded[0]);
  EXPECT_THAT([&] { engine.add(request); }, fails_with("in order and apart"));
  request.embedded[1].position = kStart + kCount;
  EXPECT_THAT([&] { engine.add(request); }, fails_with("past the prompt's 100 tokens"));
  request.embedded[1].rows = std::make_shared<const std::vector<float>>(3);
  EXPECT_THAT([&] { engine.add(request); }, fails_with("rows of the model's"));
}

}  // namespace
}  // namespace skerry::testing
