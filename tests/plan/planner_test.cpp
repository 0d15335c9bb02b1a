#include <random>

#include "builder.h"
#include "plan/describe.h"

namespace skerry {
namespace {

class Planner : public Builder {
 protected:
  Tensor project(const Tensor& x, const char* name, int64_t rows, Type type = Type::Q8_0) {
    return matmul(x, variable(name, {rows, x.shape()[1]}, type, Use::matmul));
  }
  Tensor experts(const Tensor& x, const char* name, int64_t rows, const Tensor& choices) {
    return expert_matmul(x, variable(name, {8, rows, x.shape()[-1]}, Type::Q8_0, Use::matmul), choices);
  }
  Tensor norm(const Tensor& x, const char* name = "norm") {
    return rms_norm(x, 1e-5f) * variable(name, {x.shape()[-1]});
  }
  PagedBatch batch(int64_t tokens) { return {ints({tokens}), ints({tokens}), ints({1, 4})}; }

  // With the biases of Qwen 2 and the head norms of Qwen 3.
  Tensor layer(Tensor x, const PagedBatch& paged, const Tensor& table) {
    const Tensor h = norm(x, "norm1");
    const auto heads = [&](const char* name, int64_t count, Type type) {
      return reshape(project(h, name, count * 64, type) + variable("bias", {count * 64}), {-1, count, 64});
    };
    const Tensor q = rope(norm(heads("wq", 4, Type::Q4_K), "q_norm"), table, RopePairs::split_halves);
    const Tensor k = rope(norm(heads("wk", 1, Type::Q4_K), "k_norm"), table, RopePairs::split_halves);
    const Tensor mixed = attention(q, k, heads("wv", 1, Type::Q6_K), cache({4, 1, 16, 64}), paged, {});
    x = x + project(reshape(mixed, {-1, 256}), "wo", 256);
    const Tensor normed = norm(x, "norm2"), up = project(normed, "up", 512);
    return project(up * silu(project(normed, "gate", 512)), "down", 256) + x;
  }

  void add_layers(int count) {
    Tensor x = floats({2, 256});
    const PagedBatch paged = batch(2);
    const Tensor table = floats({2, 32, 2});
    for (int i = 0; i < count; ++i) x = layer(x, paged, table);
    graph.output(x);
  }

  Schedule schedule(const Fusions& fusions = {true, true}) const { return plan_graph(graph, fusions).schedule; }

  std::string labels(const Fusions& fusions = {true, true}) const {
    std::string text;
    for (const Step& step : schedule(fusions).steps) text += (text.empty() ? "" : "; ") + label(step);
    return text;
  }
};

TEST_F(Planner, MakesFiveStepsOfALayer) {
  add_layers(1);
  EXPECT_EQ(describe(schedule()),
            "norm+matmul+bias q4_k+q4_k+q6_k: in@0[2, 256] norm1 wq bias wk bias wv bias"
            " -> scratch@0[2, 256] scratch@2048[2, 64] scratch@2560[2, 64]\n"
            "norm+rope+attention: scratch@0[2, 4, 64] scratch@2048[2, 1, 64] scratch@2560[2, 1, 64] keys values"
            " in@2048[2] in@2304[2] in@2560[1, 4] q_norm k_norm in@2816[2, 32, 2] -> scratch@3072[2, 4, 64]\n"
            "matmul+residual q8_0: scratch@3072[2, 256] wo in@0[2, 256] -> scratch@5120[2, 256]\n"
            "norm+matmul+silu q8_0+q8_0: scratch@5120[2, 256] norm2 gate up -> scratch@7168[2, 512]\n"
            "matmul+residual q8_0: scratch@7168[2, 512] down scratch@5120[2, 256] -> out@0[2, 256]\n");
}

TEST_F(Planner, FusesOnlyWhatTheDeviceAccepts) {
  add_layers(1);
  EXPECT_EQ(schedule({}).steps.size(), 25);
  EXPECT_EQ(schedule({.matmul = true}).steps.size(), 11);
  EXPECT_EQ(schedule({.attention = true}).steps.size(), 19);
}

TEST_F(Planner, CountsBytesAndReusesScratchBetweenLayers) {
  add_layers(100);
  const Schedule planned = schedule();
  EXPECT_EQ(planned.steps.size(), 500);
  const size_t results_of_a_layer = 2 * (384 + 3 * 256 + 512) * sizeof(float);
  EXPECT_LE(planned.scratch_bytes, results_of_a_layer);
  const Footprint bytes = footprint(planned);
  const size_t matrices = (256 + 64) * 144 + 64 * 210 + (256 + 3 * 512) * 8 * 34, vectors = 2 * 256 + 2 * 64 + 6 * 64;
  EXPECT_EQ(bytes.weights, 100 * (matrices + vectors * 4));
  EXPECT_EQ(bytes.caches, 100 * 2 * 4 * 16 * 64 * 2);
  EXPECT_EQ(bytes.scratch, planned.scratch_bytes + 3328 + 2048);
}

TEST_F(Planner, KeepsAnIntermediateThatIsAnOutput) {
  const Tensor x = floats({2, 32}), normed = graph.output(norm(x));
  graph.output(graph.output(project(normed, "w", 32)) + x);
  EXPECT_EQ(labels(), "rms_norm; multiply; matmul q8_0; add");
}

TEST_F(Planner, KeepsAnIntermediateThatSomethingElseReads) {
  const Tensor x = norm(floats({2, 32})), a = project(x, "a", 32), b = project(x, "b", 32);
  graph.output(silu(a) * b + b + x);
  EXPECT_EQ(labels(), "rms_norm; multiply; matmul q8_0+q8_0; silu; multiply; add; add");
}

TEST_F(Planner, SplitsMoreThanThreeMatmulsAndGivesEachTheNorm) {
  const Tensor x = norm(floats({2, 32}));
  for (int i = 0; i < 4; ++i) graph.output(project(x, "w", 8));
  EXPECT_EQ(labels(), "norm+matmul q8_0+q8_0+q8_0; norm+matmul q8_0");
}

TEST_F(Planner, GatesOnlyMatmulsOfOneFormat) {
  const Tensor x = floats({1, 32}), y = floats({1, 32}), a = gelu_tanh(project(x, "a", 8)),
               b = silu(project(y, "a", 8));
  graph.output(a * project(x, "b", 8));
  graph.output(b * project(y, "b", 8, Type::F16));
  EXPECT_EQ(labels(), "matmul+gelu_tanh q8_0+q8_0; matmul q8_0+f16; silu; multiply");
}

TEST_F(Planner, GatesWithTheBinaryOpsInEitherOrderOfMatmuls) {
  const Tensor x = floats({1, 32}), y = floats({1, 32}), z = floats({1, 32}), up = project(x, "up", 8);
  graph.output(swiglu(project(x, "gate", 8), up));
  for (const Tensor& in : {y, z}) {
    const Tensor a = project(in, "a", 8), b = project(in, "b", 8);
    graph.output(in == y ? geglu_tanh(a, b) : swiglu_clamped(a, b, 1.7f, 7));
  }
  EXPECT_EQ(labels(), "matmul+silu q8_0+q8_0; matmul+gelu_tanh q8_0+q8_0; matmul q8_0+q8_0; swiglu_clamped");
  EXPECT_EQ(std::get<MatmulStep>(schedule().steps[0]).parts[0].weights.variable->name, "gate");
}

TEST_F(Planner, MakesFourStepsOfAMixture) {
  const Tensor x = floats({3, 64}), h = norm(x);
  const auto [choices, shares] = route(project(h, "router", 8, Type::F32), 2, variable("scales", {8}));
  const auto biased = [&, c = choices](const Tensor& in, const char* name, int64_t rows) {
    return add_expert_bias(experts(in, name, rows, c), variable("bias", {8, rows}), c);
  };
  const Tensor up = biased(h, "up", 32), gated = up * silu(biased(h, "gate", 32));
  graph.output(x + mix_experts(biased(gated, "down", 64), shares));
  EXPECT_EQ(labels({true, true, true, true}),
            "norm+matmul f32; route; norm+experts+bias+swiglu q8_0; experts+bias+mix+residual q8_0");
  EXPECT_EQ(std::get<ExpertsStep>(schedule({true, true, true, true}).steps[2]).parts[0].weights.variable->name, "gate");
  // The experts need the normed tensor, so the router leaves the norm alone.
  EXPECT_TRUE(labels({.matmul = true}).starts_with("rms_norm; multiply; matmul f32; sort; take; softmax"));
  EXPECT_EQ(footprint(schedule()).weights, 3 * 8 * 64 * 34 + 4 * (8 * 64 + 64 + 8 + 8 * (32 + 32 + 64)));
}

TEST_F(Planner, JoinsExpertsOnlyWhereTheirChoicesAreTheSame) {
  const Tensor x = floats({3, 32}), first = ints({3, 2}), second = ints({3, 2}), a = experts(x, "a", 8, first);
  const Tensor gated = swiglu(a, experts(x, "b", 8, second));
  graph.output(add_expert_bias(experts(x, "c", 8, first), variable("bias", {8, 8}), second) + gated);
  EXPECT_EQ(labels({.experts = true}), "experts q8_0; experts q8_0; swiglu; experts q8_0; get_rows f32; add; add");
}

TEST_F(Planner, DelaysAMatmulUntilItsResidualExists) {
  const Tensor y = project(floats({1, 32}), "w", 8) + variable("bias", {8});
  graph.output(y + silu(floats({1, 8})));
  EXPECT_EQ(labels(), "silu; matmul+bias+residual q8_0");
}

TEST_F(Planner, LeavesAddsThatBroadcastOrPermute) {
  graph.output(project(floats({4, 32}), "w", 4) + floats({4, 1}));
  graph.output(permute(project(floats({4, 32}), "w", 4), {1, 0}) + floats({4, 4}));
  EXPECT_EQ(labels(), "matmul q8_0; add; matmul q8_0; add");
}

TEST_F(Planner, FusesHeadNormsThroughReshapesButNotNormsOfAllHeads) {
  const Tensor q = reshape(norm(reshape(floats({2, 32}), {-1, 8})), {2, 4, 8});
  const Tensor k = reshape(norm(floats({2, 16})), {2, 2, 8});
  attention(q, k, floats({2, 2, 8}), cache({4, 2, 16, 8}), batch(2), {});
  EXPECT_EQ(labels(), "rms_norm; multiply; norm+attention");
}

TEST_F(Planner, FusesTheQueriesOfALayerThatSharesACache) {
  const Tensor x = floats({2, 1, 8}), table = floats({2, 4, 2}), q = rope(norm(x), table, RopePairs::adjacent);
  const PagedCache shared = cache({4, 1, 16, 8});
  attention(x, x, x, shared, batch(2), {});
  graph.output(attention(q, {}, {}, shared, batch(2), {}));
  EXPECT_EQ(labels(), "attention; norm+rope+attention");
}

TEST_F(Planner, LeavesRotationsThatDiffer) {
  const Tensor x = floats({2, 1, 8}), table = floats({2, 4, 2}), q = rope(x, table, RopePairs::adjacent);
  attention(q, rope(x, table, RopePairs::split_halves), x, cache({4, 1, 16, 8}), batch(2), {});
  EXPECT_EQ(labels(), "rope; rope; attention");
}

TEST_F(Planner, DropsWorkThatIsUnusedOrEmpty) {
  const Tensor x = floats({2, 32});
  silu(project(x, "unused", 8));
  graph.output(project(slice(silu(x), 0, 0, 0), "w", 8));
  graph.output(x * 2.0f);
  EXPECT_EQ(describe(schedule()), "scale: in@0[2, 32] -> out@0[2, 32]\n");
}

TEST_F(Planner, AddressesMoreThanTwoBillionElements) {
  graph.output(slice(silu(variable("huge", {3, 1LL << 30})), 0, 2, 1));
  EXPECT_EQ(
      describe(schedule()),
      "silu: huge -> scratch@0[3, 1073741824]\ncopy: scratch@8589934592[1, 1073741824] -> out@0[1, 1073741824]\n");
}

class UntouchableDevice final : public Device {
  DeviceInfo info() const override { return {}; }
  Fusions fusions() const override { return {}; }
  std::shared_ptr<Buffer> load(const Variable&) override { fail("loaded"); }
  std::unique_ptr<Program> compile(const Schedule&) override { fail("compiled"); }
};

TEST_F(Planner, AGraphWithNoStepsNeverTouchesTheDevice) {
  const Tensor unused = floats({3}), empty = graph.output(project(floats({0, 32}), "w", 8));
  UntouchableDevice untouchable;
  Plan plan(graph, untouchable);
  plan.run();
  EXPECT_EQ(plan.input<float>(unused).size(), 3);
  EXPECT_TRUE(plan.output<float>(empty).empty());
}

TEST_F(Planner, LoadsAVariableOnceAndOnOneDevice) {
  int loads = 0;
  const auto source = [&] { return HostTensor::from(Type::F32, {1}, std::vector<float>{static_cast<float>(++loads)}); };
  graph.output(graph.variable(std::make_shared<Variable>(Variable{"w", Type::F32, {1}, Use::plain, source})));
  const Plan first(graph, *device), second(graph, *device);
  EXPECT_EQ(loads, 1);
  EXPECT_THROW(Plan(graph, *open_reference()), Error);
}

TEST_F(Planner, RefusesToReadOrWriteOtherTensors) {
  const Tensor x = floats({2}), inner = silu(x), y = graph.output(silu(inner));
  Plan plan(graph, *device);
  EXPECT_THROW(plan.input<float>(y), Error);
  EXPECT_THROW(plan.output<float>(inner), Error);
  EXPECT_THROW(plan.output<float>(Tensor()), Error);
}

// Sums of small integers are exact, so any tensor that reuse overwrites too early shows.
TEST_F(Planner, RandomGraphsSurviveScratchReuse) {
  std::mt19937 random(1);
  std::vector<std::pair<Tensor, float>> values{{constant({512}, std::vector(512, 1.0f)), 1}}, outputs;
  for (int i = 0; i < 400; ++i) {
    const auto [a, a_value] = values[random() % values.size()];
    const auto [b, b_value] = values[random() % values.size()];
    const int64_t size = 1 + random() % 512;
    const Tensor sum = slice(a, 0, a.shape()[0] - 1, 1) + slice(b, 0, 0, 1) + constant({size}, std::vector(size, 1.0f));
    values.emplace_back(sum, a_value + b_value + 1);
    if (i % 10 == 9) outputs.emplace_back(graph.output(sum), values.back().second);
  }
  Plan plan(graph, *device);
  plan.run();
  for (const auto& [tensor, value] : outputs) {
    for (const float got : plan.output<float>(tensor)) ASSERT_EQ(got, value);
  }
}

}  // namespace
}  // namespace skerry
