// A model on several devices. See test_offloading.py for its logits.
#include <atomic>
#include <set>
#include <thread>

#include "backends/devices.h"
#include "engine/step_splits.h"
#include "engine/tiny_model.h"
#include "graph/streaming.h"

namespace skerry::testing {
namespace {

using ::testing::Each;
using ::testing::ElementsAre;
using ::testing::HasSubstr;

constexpr size_t kGiB = size_t{1} << 30;
constexpr Fusions kFusions{.matmul = true, .attention = true, .experts = true, .routing = true};

// Its experts are made only if they are read.
ModelFile expert_model(int layers, int experts, int used, int hidden) {
  constexpr int kWidth = 32;
  ModelFile file = tiny_model();
  file.metadata.set("llama.block_count", layers);
  file.metadata.set("llama.expert_count", experts);
  file.metadata.set("llama.expert_used_count", used);
  file.metadata.set("llama.feed_forward_length", hidden);
  const std::vector<FileTensor> tiny = file.tensors;
  std::erase_if(file.tensors, [](const FileTensor& tensor) { return tensor.name.starts_with("blk."); });
  for (int layer = 0; layer < layers; ++layer) {
    const std::string prefix = "blk." + std::to_string(layer);
    for (const FileTensor& tensor : tiny) {
      if (!tensor.name.starts_with("blk.0.attn") && tensor.name != "blk.0.ffn_norm.weight") continue;
      file.tensors.emplace_back(tensor).name.replace(0, 5, prefix);
    }
    const auto add = [&](const std::string& name, const Shape& shape) {
      file.tensors.push_back({name, Type::F32, shape, [=] { return random_tensor(name, shape).read(); }});
    };
    add(prefix + ".ffn_gate_inp.weight", {experts, kWidth});
    add(prefix + ".ffn_gate_exps.weight", {experts, hidden, kWidth});
    add(prefix + ".ffn_up_exps.weight", {experts, hidden, kWidth});
    add(prefix + ".ffn_down_exps.weight", {experts, kWidth, hidden});
  }
  return file;
}

class Offloading : public ::testing::Test {
 protected:
  Fit fit(std::initializer_list<size_t> gpus, const SplitOptions& split = {}) {
    devices.clear();
    for (const size_t free : gpus) {
      devices.push_back(
          {{"cuda:" + std::to_string(devices.size()), "", free, free}, kFusions, false, [] { return 50e9; }});
    }
    devices.push_back({.info = {"cpu"}, .fusions = kFusions, .is_host = true, .threads = 16});
    return fit_model(*model, devices, {.batch_tokens = 256, .max_sequences = 1, .split = split});
  }

  // The layers that have weights of this name on the host.
  std::vector<int> on_host(const Fit& fit, const std::string& part) const {
    std::vector<int> layers;
    for (size_t i = 0; i < model->spec().weights.size(); ++i) {
      const Variable& weight = *model->spec().weights[i];
      if (devices[fit.assignment.weights[i]].is_host && weight.name.find(part) != std::string::npos) {
        layers.push_back(layer_of(model->spec(), weight));
      }
    }
    return layers;
  }

  // The labels of the host's steps, for each of its splits that has experts.
  std::vector<std::string> host_work(const Fit& fit, int tokens) const {
    const PlannedSplits planned = plan_splits(*model, devices, fit, Bucket::drawing(tokens, 1));
    std::vector<std::string> work;
    for (size_t i = 0; i < planned.splits.size(); ++i) {
      std::string labels;
      for (const Step& step : planned.schedules[i].steps) labels += label(step) + ";";
      if (devices[planned.splits[i].site].is_host && labels.find("experts") != labels.npos) work.push_back(labels);
    }
    return work;
  }

  std::unique_ptr<Model> model = read_model(expert_model(8, 128, 5, 32768));  // 1.5 GiB of experts in a layer
  std::vector<FitDevice> devices;
};

TEST_F(Offloading, AModelThatFitsLeavesTheHostAlone) {
  const Fit whole = fit({16 * kGiB});
  EXPECT_EQ(whole.devices.size(), 1u);
  EXPECT_EQ(whole.departure, "");
  EXPECT_EQ(whole.gpu_layers, 9);
}

TEST_F(Offloading, ExpertsGoFirstAndAreSpreadOverTheLayers) {
  // 1 GiB in reserve, 2 for streaming, and 6 for four layers.
  for (const Fit& tight : {fit({10 * kGiB}), fit({80 * kGiB}, {.gpu_bytes = 10 * kGiB})}) {
    EXPECT_THAT(on_host(tight, "down_exps"), ElementsAre(1, 3, 5, 7));
    EXPECT_THAT(on_host(tight, "attn"), ElementsAre());
    EXPECT_LE(tight.devices[0].total(), 9 * kGiB);
    EXPECT_EQ(tight.devices[1].cache, 0u);
    EXPECT_THAT(tight.departure, HasSubstr("the experts of 4 layers"));
  }
}

TEST_F(Offloading, FlagsOverrideTheFit) {
  EXPECT_THAT(on_host(fit({80 * kGiB}, {.cpu_expert_layers = 3}), "down_exps"), ElementsAre(0, 1, 2));
  EXPECT_EQ(fit({2 * kGiB}, {.gpu_layers = 999}).devices.size(), 1u);
  const Fit some = fit({80 * kGiB}, {.gpu_layers = 7});
  EXPECT_THAT(on_host(some, "attn_q"), ElementsAre(0, 1));
  EXPECT_EQ(some.gpu_layers, 7);
  EXPECT_EQ(some.devices[0].cache, 3 * some.devices[1].cache);
}

TEST_F(Offloading, GpusShareTheLayersAsTheirMemoryOrTheShares) {
  EXPECT_THAT(fit({13 * kGiB, 5 * kGiB}).assignment.states, ElementsAre(0, 0, 0, 0, 0, 0, 1, 1));
  const Fit shared = fit({16 * kGiB, 16 * kGiB}, {.shares = {1, 2}});
  EXPECT_THAT(shared.assignment.layers, ElementsAre(0, 0, 0, 1, 1, 1, 1, 1, 1));
  EXPECT_EQ(plan_splits(*model, devices, shared, Bucket::drawing(1, 1)).splits.size(), 2u);
}

TEST_F(Offloading, TheHostDoesALayerInTwoStepsAndLeavesLargeOnesToAFastBus) {
  const std::vector<std::string> decoding = host_work(fit({10 * kGiB}), 1);
  ASSERT_EQ(decoding.size(), 4u);
  EXPECT_EQ(std::ranges::count(decoding[0], ';'), 2) << decoding[0];
  EXPECT_THAT(decoding, Each(decoding[0]));
  EXPECT_EQ(host_work(fit({10 * kGiB}), 256).size(), 4u);
  EXPECT_EQ(host_work(fit({10 * kGiB}, {.bus_speed = 1000}), 256).size(), 1u);  // the last layer has one token
  EXPECT_EQ(host_work(fit({10 * kGiB}, {.bus_speed = 0}), 256).size(), 3u);  // there is no room for streaming to keep
}

// Even where fewer bytes would be kept if its last product waited, as with experts that are this narrow.
TEST_F(Offloading, AGpuDoesItsShareOfExpertsBeforeTheHostsTurnAndAddsAfterIt) {
  model = read_model(expert_model(4, 128, 5, 8));
  const Fit shared = fit({10 * kGiB}, {.cpu_expert_layers = 4});
  const PlannedSplits planned = plan_splits(*model, devices, shared, Bucket::drawing(1, 1));
  ASSERT_EQ(planned.splits.size(), 10u);
  for (size_t host = 2; host < 10; host += 2) {
    for (const size_t split : {host - 1, host}) {
      const auto& last = std::get<ExpertsStep>(planned.schedules[split].steps.back());
      EXPECT_EQ(last.shares.shape, Shape({1, split == host ? 3 : 2}));
    }
    EXPECT_EQ(label(planned.schedules[host + 1].steps.front()), "add");
  }
}

struct StreamingDevice : WatchedDevice, WeightStreamer {
  std::shared_ptr<Buffer> stream(const Variable& on_host) override {
    streamed.push_back(on_host.name);
    return load(on_host);
  }
  bool is_pinned(const Buffer&) const override { return pins; }
  double bus_speed() override { return 12e9; }

  std::unique_ptr<Program> compile(const Schedule& schedule) override {
    for (const Step& step : schedule.steps) {
      if (const auto* experts = std::get_if<ExpertsStep>(&step)) {
        parts.emplace(experts->choices.shape[1], experts->parts[0].weights.shape[0]);
      }
    }
    return WatchedDevice::compile(schedule);
  }

  std::vector<std::string> streamed;
  std::set<std::pair<int64_t, int64_t>> parts;  // of the experts: each token's choices, and the matrices
  bool pins = true;
};

TEST(Devices, ExpertsThatTheHostSharesGiveTheSameLogits) {
  ModelFile file = expert_model(6, 8, 3, 16);
  file.tensors.push_back(random_tensor("blk.0.ffn_up_exps.bias", {8, 16}));
  file.tensors.push_back(random_tensor("blk.0.ffn_down_exps.bias", {8, 32}));
  const auto logits = [&](DeviceList devices) {
    std::vector<float> all;
    Request request{.prompt = random_tokens(34, 1), .max_tokens = 0};
    request.on_logits = [&](int, std::span<const float> row) { all.insert(all.end(), row.begin(), row.end()); };
    devices.host_threads = 1;
    Engine(file, devices, {.batch_tokens = 16, .split = {.cpu_expert_layers = 6}}).complete(request);
    return all;
  };
  const auto near_alone = ::testing::Pointwise(::testing::FloatNear(1e-3f), logits(std::make_shared<WatchedDevice>()));
  for (const bool pins : {true, false}) {
    const auto device = std::make_shared<StreamingDevice>();
    device->pins = pins;
    EXPECT_THAT(logits({{device}, open_device("cpu", {.threads = 1})}), near_alone);
    // For two tokens, two choices of each. For sixteen, five of the experts, or all if the host cannot work meanwhile.
    const std::set<std::pair<int64_t, int64_t>> shared{{2, 8}, {3, 5}}, unshared{{3, 8}};
    EXPECT_EQ(device->parts, pins ? shared : unshared);
  }
}

TEST(Devices, StreamedWeightsGiveTheSameTokens) {
  const auto device = std::make_shared<StreamingDevice>();
  Engine engine(tiny_model(), {{device}, std::make_shared<WatchedDevice>()}, {.split = {.gpu_layers = 2}});
  EXPECT_EQ(device->streamed.size(), 3u);
  const Request request = seeded_request(random_tokens(100, 1), 10);
  EXPECT_EQ(engine.complete(request).tokens, alone(request));
}

// Calls a function before each run of its programs.
class HookedDevice : public WatchedDevice {
 public:
  std::unique_ptr<Program> compile(const Schedule& schedule) override {
    return std::make_unique<Hooked>(WatchedDevice::compile(schedule), hook);
  }

  std::function<void()> hook = [] {};

 private:
  struct Hooked : Program {
    Hooked(std::unique_ptr<Program> inner, const std::function<void()>& hook) : inner(std::move(inner)), hook(hook) {}
    std::span<std::byte> inputs() override { return inner->inputs(); }
    std::span<const std::byte> outputs() override { return inner->outputs(); }
    void run() override { hook(), inner->run(); }
    std::vector<double> profile() override { return inner->profile(); }

    std::unique_ptr<Program> inner;
    const std::function<void()>& hook;
  };
};

class Pipelining : public ::testing::Test {
 protected:
  Engine engine_for(const ModelFile& file) const {
    return {file, {{first, second}}, {.batch_tokens = 32, .split = {.shares = {1, 2}}}};
  }

  std::shared_ptr<HookedDevice> first = std::make_shared<HookedDevice>(), second = std::make_shared<HookedDevice>();
};

TEST_F(Pipelining, GivesTheTokensOfOneDevice) {
  second->hook = [] { std::this_thread::sleep_for(std::chrono::milliseconds(2)); };  // so that the first runs ahead
  for (const ModelFile& file : {tiny_model(), tiny_windowed_model(40), tiny_recurrent_model()}) {
    const std::vector<Request> requests{seeded_request(random_tokens(400, 1), 5),
                                        seeded_request(random_tokens(130, 2), 0),
                                        seeded_request(random_tokens(200, 3), 5)};
    Engine both = engine_for(file), one(file, std::make_shared<WatchedDevice>());
    const std::vector<Completion> actual = run_together(both, requests), expected = run_together(one, requests);
    for (size_t i = 0; i < requests.size(); ++i) EXPECT_EQ(actual[i].tokens, expected[i].tokens);
  }
}

TEST_F(Pipelining, TheFirstDeviceTakesAPieceWhileTheSecondHasTheLast) {
  Engine engine = engine_for(tiny_model());
  engine.complete(seeded_request(random_tokens(200, 1), 1));  // which makes the plans
  std::atomic<int> started = 0;
  int ahead = 0;
  first->hook = [&] { ++started; };
  second->hook = [&] {
    for (int i = 0; i < 10000 && ahead == 0 && started < 2; ++i)
      std::this_thread::sleep_for(std::chrono::milliseconds(1));
    if (ahead == 0) ahead = started;
  };
  engine.complete(seeded_request(random_tokens(200, 2), 1));
  EXPECT_GE(ahead, 2);
}

TEST_F(Pipelining, ADevicesErrorComesOutOfTheStep) {
  Engine engine = engine_for(tiny_model());
  second->hook = [] { fail("the device is lost"); };
  EXPECT_THAT([&] { engine.complete(seeded_request(random_tokens(200, 1), 1)); }, fails_with("the device is lost"));
}

}  // namespace
}  // namespace skerry::testing
