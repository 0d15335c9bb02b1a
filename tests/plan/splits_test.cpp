#include <gmock/gmock.h>

#include <cstring>
#include <random>

#include "builder.h"
#include "plan/lenders.h"
#include "plan/split_plan.h"

namespace skerry {
namespace {

using testing::ElementsAre;
using testing::HasSubstr;
using testing::ThrowsMessage;

// The reference under another name, less one op.
class LimitedDevice final : public Device {
 public:
  LimitedDevice(std::string name, std::string lacking) : name_(std::move(name)), lacking_(std::move(lacking)) {}

  DeviceInfo info() const override { return {name_}; }
  Fusions fusions() const override { return {}; }
  std::string refusal(const Step& step) const override { return label(step) == lacking_ ? "it has no kernel" : ""; }
  std::shared_ptr<Buffer> load(const Variable& variable) override { return inner_->load(variable); }
  std::unique_ptr<Program> compile(const Schedule& schedule) override {
    for (const Step& step : schedule.steps) EXPECT_EQ(refusal(step), "");
    for (const auto& variable : variables(schedule)) EXPECT_EQ(variable->device_id, id());
    return inner_->compile(schedule);
  }

 private:
  std::string name_, lacking_;
  std::shared_ptr<Device> inner_ = open_reference();
};

class Splits : public Builder {
 protected:
  static Devices lacking(const char* op) {
    return {std::make_shared<LimitedDevice>("first", op), std::make_shared<LimitedDevice>("second", "")};
  }

  Tensor project(const Tensor& x, int64_t rows, Device* home = nullptr) {
    const Shape shape{rows, x.shape()[1]};
    const auto source = [=] { return HostTensor::from(Type::F32, shape, std::vector<float>(shape.elements(), 0.5f)); };
    const auto weights = std::make_shared<Variable>(Variable{"w", Type::F32, shape, Use::matmul, source});
    if (home != nullptr) load_variable(*weights, *home);
    return matmul(x, graph.variable(weights));
  }

  static std::vector<int> sites(const SplitPlan& plan) {
    std::vector<int> found;
    for (const Split& split : plan.splits()) found.push_back(split.site);
    return found;
  }

  Devices devices = lacking("silu");
};

TEST_F(Splits, MemoryIsLentOnlyOnceItsLastReaderHasRun) {
  std::vector<Tensor> values{floats({1, 4})};
  for (int split = 0; split < 8; ++split) {
    const Tensor product = project(values.back(), 4, devices[split % 2].get());
    values.push_back(split == 3 ? product * values[1] : product);
  }
  graph.output(values.back());
  const SplitPlan plan(graph, devices);
  std::vector<int> inputs, outputs;
  for (const Lenders& lenders : find_lenders(plan.splits()))
    inputs.push_back(lenders.inputs), outputs.push_back(lenders.outputs);
  // The user has the first one's inputs and the last one's outputs. The fifth reads the first's outputs.
  EXPECT_THAT(inputs, ElementsAre(-1, -1, -1, 1, 2, 3, 4, 5));
  EXPECT_THAT(outputs, ElementsAre(-1, -1, -1, 1, 2, 3, 0, -1));
}

TEST_F(Splits, OneDeviceThatRunsEverythingGetsItAll) {
  graph.output(gelu_tanh(project(floats({1, 4}), 4)));
  EXPECT_THAT(sites(SplitPlan(graph, devices)), ElementsAre(0));
}

TEST_F(Splits, ARefusedOpRunsElsewhereAndIsReportedOnce) {
  devices[1] = std::make_shared<LimitedDevice>("spare", "");
  const Tensor x = floats({1, 2});
  const Tensor y = graph.output(project(silu(project(silu(project(x, 2)), 2)), 1));
  testing::internal::CaptureStderr();
  SplitPlan plan(graph, devices), again(graph, devices);
  const std::string log = testing::internal::GetCapturedStderr();
  EXPECT_THAT(log, HasSubstr("first cannot run silu: it has no kernel. It runs on spare"));
  EXPECT_EQ(std::ranges::count(log, '\n'), 1);
  EXPECT_THAT(sites(plan), ElementsAre(0, 1, 0, 1, 0));
  EXPECT_THAT(plan.describe(), HasSubstr("split 2 on spare: 1 launch, 8 bytes copied in\nsilu:"));

  std::ranges::fill(plan.input<float>(x), 1.0f);
  plan.run();
  EXPECT_NEAR(plan.output<float>(y)[0], 0.493492f, 1e-5f);  // silu(silu(1))
}

TEST_F(Splits, IndependentBranchesShareSplits) {
  const Tensor x = floats({1, 4});
  for (int branch = 0; branch < 5; ++branch) graph.output(project(silu(project(x, 4)), 4));
  EXPECT_THAT(sites(SplitPlan(graph, devices)), ElementsAre(0, 1, 0));
}

TEST_F(Splits, LightWorkFollowsToSaveSplits) {
  graph.output(silu(rms_norm(silu(project(floats({1, 4}), 4)), 1e-5f)));
  const SplitPlan plan(graph, devices);
  EXPECT_THAT(sites(plan), ElementsAre(0, 1));
  EXPECT_THAT(plan.describe(), HasSubstr("these go too: rms_norm"));
}

TEST_F(Splits, OpsRunWhereTheirVariablesLiveAndOnlyTheResidualCrosses) {
  Tensor x = floats({1, 8});
  for (const int home : {0, 0, 1, 1}) {
    x = x + project(gelu_tanh(project(rms_norm(x, 1e-5f), 32, devices[home].get())), 8, devices[home].get());
  }
  graph.output(x);
  const SplitPlan plan(graph, devices);
  ASSERT_THAT(sites(plan), ElementsAre(0, 1));
  EXPECT_EQ(plan.splits()[1].copied_bytes(), 8 * sizeof(float));
  EXPECT_THAT(plan.describe(), testing::Not(HasSubstr("runs on")));
}

TEST_F(Splits, TheBoundaryIsWhereLeastCrosses) {
  const Tensor narrow = project(floats({1, 4}), 1, devices[0].get());
  graph.output(project(gelu_tanh(gelu_tanh(narrow + floats({1, 64}))), 4, devices[1].get()));
  EXPECT_EQ(SplitPlan(graph, devices).splits()[1].copied_bytes(), sizeof(float));
}

TEST_F(Splits, WhatNoDeviceCanDoIsAnError) {
  const Tensor y = graph.output(silu(project(floats({1, 4}), 4, devices[0].get())));
  const auto refused = ThrowsMessage<Error>(HasSubstr("first cannot run silu: it has no kernel"));
  EXPECT_THAT([&] { SplitPlan(graph, {devices[0]}); }, refused);
  EXPECT_THAT([&] { Plan(graph, *devices[0]); }, refused);
  EXPECT_THAT([&] { SplitPlan(graph, {devices[1]}); }, ThrowsMessage<Error>(HasSubstr("w lives on a device")));
  Graph other;
  SplitPlan empty(other, devices);
  empty.run();
  EXPECT_THROW(empty.output<float>(y), Error);
}

TEST_F(Splits, ACacheCannotLeaveItsDevice) {
  devices = lacking("attention");
  const auto keys = std::make_shared<Variable>(Variable{"keys", Type::F16, {1, 1, 16, 8}, Use::cache});
  load_variable(*keys, *devices[0]);
  const Tensor q = floats({1, 1, 8});
  attention(q, q, q, {graph.variable(keys), cache({1, 1, 16, 8}).values}, {ints({1}), ints({1}), ints({1, 1})}, {});
  EXPECT_THAT([&] { SplitPlan(graph, devices); }, ThrowsMessage<Error>(HasSubstr("the cache keys lives on first")));
}

TEST_F(Splits, WritesToOneCacheKeepTheirOrder) {
  const PagedCache shared = cache({1, 1, 16, 8});
  const Tensor zeros = floats({1, 1, 8}), value = floats({1, 1, 8}), second = ints({1});
  attention(zeros, zeros, silu(value), shared, {ints({1}), ints({1}), ints({1, 1})}, {});
  const Tensor y = graph.output(attention(zeros, zeros, zeros, shared, {second, ints({1}), ints({1, 1})}, {}));
  SplitPlan plan(graph, devices);
  std::ranges::fill(plan.input<float>(value), 32.0f);
  plan.input<int32_t>(second)[0] = 1;
  plan.run();
  EXPECT_FLOAT_EQ(plan.output<float>(y)[0], 16);
}

TEST_F(Splits, AnObserverSeesWhatItWatches) {
  const Tensor x = floats({1, 2}), hidden = project(x, 3);
  graph.output(project(silu(hidden * 2), 1));
  SplitPlan plan(graph, devices, [&](const Intermediate& what) { return what.node == hidden.node(); });
  std::ranges::fill(plan.input<float>(x), 3.0f);
  std::vector<float> seen;
  plan.run([&](const Intermediate& what, std::span<const std::byte> bytes) {
    EXPECT_EQ(what.op, "matmul f32");
    seen.resize(seen.size() + what.shape.elements());
    std::memcpy(seen.data(), bytes.data(), bytes.size());
  });
  EXPECT_THAT(seen, ElementsAre(3, 3, 3));
}

// Each graph is built twice, since a variable lives on one device.
TEST(RandomGraphs, GiveTheSameBitsOnThreeDevicesAsOnOne) {
  const auto run = [](uint32_t seed, const Devices& devices) {
    std::mt19937 random(seed);
    Graph graph;
    std::vector<Tensor> values{graph.input(Type::F32, {4, 4}), graph.input(Type::F32, {4, 4})}, outputs;
    for (int i = 0; i < 3; ++i) {
      const auto source = [=] { return HostTensor::from(Type::F32, {4, 4}, std::vector<float>(16, 0.25f * i - 0.3f)); };
      const auto variable = std::make_shared<Variable>(Variable{"v", Type::F32, {4, 4}, Use::plain, source});
      if (const size_t home = random() % 4; home < 3) load_variable(*variable, *devices[home % devices.size()]);
      values.push_back(graph.variable(variable));
    }
    for (int i = 0; i < 30; ++i) {
      const Tensor a = values[random() % values.size()], b = permute(values[random() % values.size()], {1, 0});
      const Tensor choices[] = {silu(a), a + b, gelu_tanh(b), layer_norm(a * b, 0.1f), a * slice(b, 0, 2, 1)};
      values.push_back(choices[random() % 5]);
      if (random() % 4 == 0) outputs.push_back(graph.output(values.back()));
    }
    SplitPlan plan(graph, devices);
    for (const Tensor& input : {values[0], values[1]}) {
      for (float& x : plan.input<float>(input)) x = static_cast<float>(random() % 17) / 8 - 1;
    }
    plan.run();
    std::vector<int32_t> bits;
    for (const Tensor& output : outputs) std::ranges::copy(plan.output<int32_t>(output), std::back_inserter(bits));
    return bits;
  };
  const Devices three{std::make_shared<LimitedDevice>("a", "silu"), std::make_shared<LimitedDevice>("b", "add"),
                      std::make_shared<LimitedDevice>("c", "layer_norm")};
  for (uint32_t seed = 0; seed < 100; ++seed) EXPECT_EQ(run(seed, three), run(seed, {open_reference()})) << seed;
}

}  // namespace
}  // namespace skerry
