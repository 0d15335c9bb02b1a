#include <gtest/gtest.h>

#include "backends/cpu/cpu.h"
#include "backends/cuda/cuda.h"
#include "check/random.h"
#include "graph/ops.h"
#include "graph/streaming.h"
#include "plan/plan.h"
#include "plan/splits.h"

namespace skerry {
namespace {

struct InFile : Buffer, HostMatrix {
  explicit InFile(HostTensor source) : source(std::move(source)) {}
  std::span<const std::byte> span() const override { return source.bytes; }
  int band_rows() const override { return 0; }

  HostTensor source;
};

constexpr int64_t kExperts = 5;

enum class Keep { on_the_card, in_bands, in_the_file };

// Two gated layers of experts, whose rows fill neither bands nor tiles, and whose matrices outnumber the lanes.
std::vector<float> run_experts(Type type, Keep keep, int64_t tokens, Device& gpu, Device& cpu,
                               int64_t sent = kExperts) {
  constexpr int64_t kUsed = 2, kRows = 72, kColumns = 512;
  check::Random random("streaming");
  Graph graph;
  const auto matrices = [&] {
    HostTensor source = random.weights(type, {kExperts, kRows, kColumns});
    Variable host{"experts", type, source.shape, Use::matmul, [source] { return source; }};
    const std::shared_ptr<Variable> used = unloaded_copy(host);
    host.buffer = keep == Keep::in_bands ? cpu.load(host) : std::make_shared<InFile>(source);
    used->buffer = keep == Keep::on_the_card ? gpu.load(host) : dynamic_cast<WeightStreamer&>(gpu).stream(host);
    used->shape[0] = sent;
    return graph.variable(used);
  };
  const Tensor x = graph.input(Type::F32, {tokens, kColumns}), choices = graph.input(Type::I32, {tokens, kUsed});
  const auto layer = [&] {
    const Tensor gate = expert_matmul(x, matrices(), choices), up = expert_matmul(x, matrices(), choices);
    return swiglu(gate, up);
  };
  const Tensor first = layer(), out = graph.output(first + layer());
  Plan plan(graph, gpu);
  std::ranges::copy(random.uniform(tokens * kColumns, -1, 1), plan.input<float>(x).begin());
  for (int32_t& choice : plan.input<int32_t>(choices)) choice = random.below(kExperts);
  for (int run = 0; run < 3; ++run) plan.run();
  return {plan.output<float>(out).begin(), plan.output<float>(out).end()};
}

TEST(Streaming, GivesTheBitsOfResidentWeightsInEveryFormat) {
  if (cuda_indices().empty()) GTEST_SKIP() << "there is no GPU";
  const std::shared_ptr<Device> gpu = open_cuda(cuda_indices()[0]), cpu = open_cpu(1);
#define SKERRY_ENTRY(Format) Type::Format,
  for (const Type type : {SKERRY_FORMATS(SKERRY_ENTRY)}) {
#undef SKERRY_ENTRY
    const auto run = [&](Keep keep, int64_t tokens) { return run_experts(type, keep, tokens, *gpu, *cpu); };
    const std::vector<float> expected = run(Keep::on_the_card, 40);
    EXPECT_NE(expected[0], expected[1]);
    EXPECT_TRUE(run(Keep::in_bands, 40) == expected) << info(type).name;
    EXPECT_TRUE(run(Keep::in_the_file, 40) == expected) << info(type).name;
    EXPECT_TRUE(run(Keep::in_bands, 2) == run(Keep::on_the_card, 2)) << info(type).name << ", fetched";
    const std::vector<float> first = run_experts(type, Keep::in_bands, 40, *gpu, *cpu, 3);
    EXPECT_TRUE(first == run_experts(type, Keep::on_the_card, 40, *gpu, *cpu, 3) && first != expected)
        << info(type).name;
  }
}

}  // namespace
}  // namespace skerry
