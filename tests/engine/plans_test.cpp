#include <algorithm>
#include <atomic>
#include <cstdlib>

#include "backends/devices.h"
#include "engine/fit.h"
#include "engine/step_plan.h"
#include "engine/tiny_model.h"

namespace {
std::atomic<int64_t> allocations = 0;
}

void* operator new(size_t bytes) {
  ++allocations;
  if (void* memory = std::malloc(bytes)) return memory;
  throw std::bad_alloc();
}
void* operator new(size_t bytes, const std::nothrow_t&) noexcept { return std::malloc(bytes); }
void operator delete(void* memory) noexcept { std::free(memory); }
void operator delete(void* memory, size_t) noexcept { std::free(memory); }

namespace skerry::testing {
namespace {

int count_steps(const Schedule& schedule, const std::string& part) {
  return std::ranges::count_if(schedule.steps,
                               [&](const Step& step) { return label(step).find(part) != std::string::npos; });
}

TEST(Plans, BucketsAreExactForFewTokensAndWasteAtMostAnEighth) {
  for (int count = 1; count <= 8; ++count) EXPECT_EQ(round_to_bucket(count), count);
  for (int count = 9; count <= 5000; ++count) {
    ASSERT_GE(round_to_bucket(count), count);
    ASSERT_LE(round_to_bucket(count), count * 1.125);
  }
}

TEST(Plans, DecodingAllocatesNothingAsTheContextGrows) {
  Engine engine(tiny_model(), open_device("cpu", {.threads = 1}));
  for (const int length : {3, 50}) {
    Request request = seeded_request(random_tokens(length, 1), 400);
    request.sampling.repeat_penalty = 1.2f;
    request.sampling.top_k = 40;
    engine.add(request);
  }
  const int64_t at_start = allocations;
  for (int step = 0; step < 3; ++step) engine.step();
  const int64_t warm = allocations;
  for (int step = 0; step < 300; ++step) engine.step();
  EXPECT_EQ(allocations, warm);
  EXPECT_GT(warm, at_start);
}

TEST(Plans, OneServesAPromptAndOneAllOfDecoding) {
  const auto device = std::make_shared<WatchedDevice>();
  Engine engine(tiny_model(), device);
  engine.complete(seeded_request(random_tokens(100, 1), 150));
  engine.complete(seeded_request(random_tokens(103, 2), 5));
  EXPECT_EQ(device->compiled, 2);
}

TEST(Plans, TheirNumberIsBounded) {
  const auto device = std::make_shared<WatchedDevice>();
  const std::unique_ptr<Model> model = read_model(tiny_model());
  const Fit fit = fit_model(*model, fit_devices(device), {.context = 64});
  const Cache cache(model->spec(), fit.options);
  const Residence residence(device, model->spec(), cache, fit);
  PlanCache plans(*model, cache, residence);
  const int count = PlanCache::kMaxPlans + 10;
  for (int tokens = 1; tokens <= count; ++tokens) {
    plans.get({.tokens = tokens, .sequences = 1});
    plans.get({.tokens = 1, .sequences = 1});
  }
  EXPECT_EQ(device->compiled, count);  // the one in constant use stayed
  EXPECT_EQ(std::ranges::count(device->programs, false, &std::weak_ptr<void>::expired), PlanCache::kMaxPlans);
}

TEST(Plans, ALayerIsFiveStepsAndAChunkThatWantsNoRowsHasNoHead) {
  const std::unique_ptr<Model> model = read_model(tiny_model());
  const auto plan = [&](const Bucket& bucket) {
    Graph graph;
    const StepTensors tensors(graph, *model, Cache(model->spec(), {.context = 64, .cache_tokens = 64}), bucket);
    return plan_graph(graph, {.matmul = true, .attention = true}).schedule;
  };
  // Beside the layers: the rope table, the embedding, the head and sampling.
  EXPECT_EQ(plan(Bucket::drawing(1, 1)).steps.size(), 2 * 5 + 4);
  EXPECT_EQ(plan(Bucket::drawing(12, 12)).steps.size(), 2 * 5 + 4);
  const Schedule prompt = plan(Bucket::drawing(32, 1));
  EXPECT_EQ(std::get<SampleStep>(prompt.steps.back()).logits.shape, Shape({1, kVocabulary}));
  EXPECT_EQ(count_steps(plan({.tokens = 32, .sequences = 1}), "matmul"), 4 + 1);
}

TEST(Fit, TheContextIsTheModelsOwnAsFarAsMemoryAllows) {
  ModelFile file = tiny_model();
  file.metadata.set("llama.context_length", 1 << 20);
  const std::unique_ptr<Model> model = read_model(file);
  const auto fit = [&](size_t free_bytes, const EngineOptions& options = {}) {
    return fit_model(*model, {FitDevice{{"cuda:0", "", free_bytes, free_bytes}}}, options);
  };
  constexpr size_t kGiB = size_t{1} << 30, kMiB = 1 << 20;
  EXPECT_EQ(fit(8 * kGiB).options.context, 1 << 20);
  EXPECT_EQ(fit(8 * kGiB).options.batch_tokens, 2048);
  EXPECT_EQ(fit(8 * kGiB).cache_bytes, 128 * kMiB);  // 2 layers, keys and values, 16 halves

  const Fit tight = fit(kGiB + 64 * kMiB);
  EXPECT_NEAR(tight.bytes(), 64 * kMiB, 128 * kPageTokens);
  EXPECT_LE(tight.bytes(), 64 * kMiB);
  EXPECT_EQ(fit(kGiB, {.context = 500000}).options.context, 500000);
  EXPECT_THAT([&] { fit(kGiB, {.context = 200, .cache_tokens = 100}); }, fails_with("cannot hold a context of 200"));
}

TEST(Fit, TheCacheTakesTheBytesOfItsTypes) {
  const auto bytes = [](int64_t head_size, const char* keys, const char* values) {
    const ModelSpec spec{.states = {AttentionState{.heads = 3, .head_size = head_size}}};
    return Cache(spec, {.cache_tokens = kPageTokens, .cache_type_k = keys, .cache_type_v = values}).bytes({}) /
           kPageTokens;
  };
  EXPECT_EQ(bytes(64, "bf16", "bf16"), 3 * 64 * 2 * 2);
  EXPECT_EQ(bytes(64, "q8_0", "q4_0"), 3 * 2 * (34 + 18));
  EXPECT_THAT([&] { bytes(80, "f16", "q4_0"); }, fails_with("a q4_0 cache needs a head size that is a multiple of 32"));
  EXPECT_THAT([&] { bytes(64, "q5_1", "f16"); }, fails_with("must be f16, bf16, q8_0 or q4_0, got q5_1"));
}

TEST(Fit, AMatrixCountsAsRepackedWhereItIsMultiplied) {
  const auto bytes = [](Type type, Use use) {
    const Weight matrix = std::make_shared<Variable>("matrix", type, Shape{4, 256}, use);
    return total_bytes({&matrix, 1});
  };
  EXPECT_EQ(bytes(Type::IQ4_XS, Use::plain), 4 * 136);
  EXPECT_EQ(bytes(Type::IQ4_XS, Use::matmul), 4 * (256 / 2 + 8 + 2));  // codes, scales and the unit
  EXPECT_EQ(bytes(Type::TQ1_0, Use::matmul), 4 * 54);
  EXPECT_EQ(bytes(Type::IQ2_XXS, Use::matmul), 4 * 66);
}

}  // namespace
}  // namespace skerry::testing
