// Start-up, memory, execution and capture, by the calls that the back end makes.
#include <unistd.h>

#include <fstream>

#include "base/mapped_file.h"
#include "metal/recorded.h"

namespace skerry::metal {
namespace {

using testing::AllOf;
using testing::Contains;
using testing::Each;
using testing::ElementsAre;
using testing::EndsWith;
using testing::HasSubstr;
using testing::IsEmpty;
using testing::Not;
using testing::StartsWith;

const auto kTensorMatmul = AllOf(StartsWith("matmul\n"), HasSubstr("SKERRY_TENSORS 1"));
const auto kBaselineMatmul = AllOf(StartsWith("matmul\n"), HasSubstr("SKERRY_TENSORS 0"));

using StartUp = Recorded;

TEST_F(StartUp, ProbesTensorsForHalfAndBfloat) {
  EXPECT_THAT(open(), IsEmpty());
  EXPECT_THAT(details_of("compile"),
              ElementsAre(StartsWith("probe_bfloat"), StartsWith("probe_tensors\n#define SKERRY_TYPE half"),
                          StartsWith("probe_tensors\n#define SKERRY_TYPE bfloat")));
  EXPECT_EQ(count_of("dispatch"), 3U);
  EXPECT_THAT(device->info().description, EndsWith("has bfloat = true, has tensor = true"));
  expect_right_matmul(Type::BF16, 20);
  EXPECT_THAT(details_of("compile"), AllOf(Contains(kTensorMatmul), Not(Contains(kBaselineMatmul))));
}

TEST_F(StartUp, TheProbeNoticesWhenOnlyMixedPairsFail) {
  machine.prelude = "#define SIMULATOR_LACKS_MIXED_BFLOAT_TENSORS\n";
  EXPECT_THAT(open(), AllOf(HasSubstr("probe of bfloat tensors failed"), HasSubstr("Unsupported type")));
  EXPECT_THAT(device->info().description, EndsWith("has bfloat = true, has tensor = true (not for bfloat)"));
  expect_right_matmul(Type::BF16, 20);
  EXPECT_THAT(details_of("compile"), AllOf(Contains(kBaselineMatmul), Not(Contains(kTensorMatmul))));
  expect_right_matmul(Type::F16, 20);
  EXPECT_THAT(details_of("compile"), Contains(kTensorMatmul));
}

TEST_F(StartUp, Bf16WeightsNeedNoBfloat) {
  machine.prelude = "#define SIMULATOR_LACKS_BFLOAT\n";
  EXPECT_THAT(open(), AllOf(HasSubstr("probe of bfloat failed"), HasSubstr("unknown type name 'bfloat'")));
  EXPECT_THAT(device->info().description, HasSubstr("has bfloat = false"));
  expect_right_matmul(Type::BF16, 20);
}

TEST_F(StartUp, AProbeThatDoesNotCompileLeadsToTheBaseline) {
  fault = [](const Call& call) {
    return call.name == "compile" && call.detail.starts_with("probe_tensors") ? "no such header" : "";
  };
  EXPECT_THAT(open(), AllOf(HasSubstr("using the baseline kernels"), HasSubstr("no such header")));
  EXPECT_THAT(device->info().description, EndsWith("has tensor = false"));
  expect_right_matmul(Type::F16, 20);
  EXPECT_THAT(details_of("compile"), Not(Contains(kTensorMatmul)));
}

TEST_F(StartUp, AProbeWithWrongResultsLeadsToTheBaseline) {
  machine.prelude = "#define SIMULATOR_TENSOR_ERROR 1\n";
  EXPECT_THAT(open(), HasSubstr("of its results were wrong"));
  EXPECT_THAT(device->info().description, EndsWith("has tensor = false"));
}

TEST_F(StartUp, AnOptionalKernelThatDoesNotCompileLeadsToTheBaseline) {
  fault = [](const Call& call) { return testing::Value(call.detail, kTensorMatmul) ? "the compiler's message" : ""; };
  open();
  EXPECT_THAT(log_of([&] { expect_right_matmul(Type::F16, 20); }),
              AllOf(HasSubstr("using the baseline kernels"), HasSubstr("the compiler's message")));
  EXPECT_THAT(log_of([&] { expect_right_matmul(Type::F16, 30); }), IsEmpty());
  EXPECT_THAT(details_of("compile"), AllOf(Contains(kTensorMatmul).Times(1), Contains(kBaselineMatmul).Times(1)));
}

TEST_F(StartUp, ANeededKernelThatDoesNotCompileIsAnError) {
  open();
  fault = [](const Call& call) { return call.name == "compile" ? "the compiler's message" : ""; };
  EXPECT_THAT(error_of([&] { counting(1); }), AllOf(HasSubstr("portable::Shift"), HasSubstr("the compiler's message")));
}

TEST_F(StartUp, TensorsAreSkippedWhenDisabledAndOnOlderGpus) {
  for (const bool disabled : {true, false}) {
    options.tensors = !disabled;
    machine.gpu.has_tensor_units = disabled;
    open();
    EXPECT_THAT(device->info().description, EndsWith("has bfloat = true, has tensor = false"));
    expect_right_matmul(Type::F16, 20);
  }
  EXPECT_THAT(details_of("compile"), Each(Not(testing::AnyOf(kTensorMatmul, StartsWith("probe_tensors")))));
}

TEST_F(StartUp, PipelinesCompileOnFirstUseAndOnce) {
  open_and_forget_start_up();
  Plan plan = counting(3);
  EXPECT_THAT(details_of("compile"), ElementsAre(HasSubstr("SKERRY_OP portable::Shift")));
  Plan(graph, *device).run();
  EXPECT_EQ(count_of("compile"), 1U);
  calls.clear();
  plan.run();
  EXPECT_THAT(order_of({"compile", "allocate", "wrap"}), IsEmpty());
}

class Weights : public Recorded {
 protected:
  // A table of `rows` rows of 256 floats that count up, `start` bytes into a mapped file.
  std::shared_ptr<Variable> mapped(int64_t rows, size_t start) {
    const std::string path = testing::TempDir() + "metal-weights-" + std::to_string(getpid());
    std::ofstream stream(path, std::ios::binary);
    stream << std::string(start, 'x');
    for (int i = 0; i < rows * 256; ++i)
      stream.write(std::bit_cast<std::array<char, 4>>(static_cast<float>(i)).data(), 4);
    stream.close();
    const auto file = std::make_shared<MappedFile>(path);
    unlink(path.c_str());
    bytes = file->bytes().subspan(start);
    const HostTensor tensor{Type::F32, {rows, 256}, bytes, file, true};
    return std::make_shared<Variable>(
        Variable{"table", Type::F32, {rows, 256}, Use::matmul, [=] { return HostTensor(tensor); }});
  }

  void expect_last_row(const std::shared_ptr<Variable>& table) {
    table->source = nullptr;  // the buffer alone must keep the file mapped
    const Tensor index = graph.input(Type::I32, {1}), row = get_rows(graph.variable(table), index);
    graph.output(row);
    Plan plan(graph, *device);
    plan.input<int32_t>(index)[0] = static_cast<int32_t>(table->shape[0] - 1);
    plan.run();
    EXPECT_EQ(plan.output<float>(row).back(), static_cast<float>(table->shape.elements() - 1));
  }

  std::span<const std::byte> bytes;
};

TEST_F(Weights, AreMappedWithNoCopy) {
  open_and_forget_start_up();
  const auto table = mapped(100, 70000 + 16);
  load_variable(*table, *device);
  ASSERT_THAT(order_of({"allocate", "wrap"}), ElementsAre("wrap"));
  const auto* first = static_cast<const std::byte*>(calls[0].at);
  EXPECT_LE(first, bytes.data());
  EXPECT_GE(first + std::stoul(calls[0].detail), bytes.data() + bytes.size());
  EXPECT_LT(std::stoul(calls[0].detail), bytes.size() + 2 * getpagesize());
  expect_last_row(table);
}

TEST_F(Weights, AreCopiedWhereAFileMisalignsThem) {
  open_and_forget_start_up();
  const auto table = mapped(3, 6);
  load_variable(*table, *device);
  EXPECT_THAT(order_of({"allocate", "wrap"}), ElementsAre("allocate"));
  expect_last_row(table);
}

TEST_F(Weights, StayWithinTheLargestBuffer) {
  machine.gpu.max_buffer_bytes = 1 << 18;
  open_and_forget_start_up();
  load_variable(*mapped(256, 1 << 19), *device);  // the file is larger than any buffer
  EXPECT_THAT(error_of([&] { load_variable(*mapped(257, 0), *device); }),
              AllOf(HasSubstr("table needs"), HasSubstr("largest buffer has 262144")));
  EXPECT_THAT(details_of("wrap"), ElementsAre("262144"));
}

TEST_F(Weights, StayWithinTheWorkingSet) {
  machine.gpu.working_set_bytes = 400 << 10;
  open_and_forget_start_up();
  const size_t free = device->info().free_bytes;
  auto first = mapped(256, 0);
  load_variable(*first, *device);
  EXPECT_EQ(device->info().free_bytes, free - (256 << 10));
  EXPECT_THAT(error_of([&] { load_variable(*mapped(256, 0), *device); }),
              HasSubstr("recommended working set of 409600"));
  EXPECT_EQ(count_of("wrap"), 1U);
  first.reset();
  load_variable(*mapped(256, 0), *device);
}

TEST_F(Weights, ThatMetalRefusesAreAnError) {
  open();
  fault = [](const Call& call) { return call.name == "wrap" ? "refused" : ""; };
  EXPECT_THAT(error_of([&] { load_variable(*mapped(1, 0), *device); }), HasSubstr("out of memory"));
}

class Execution : public Recorded {
 protected:
  // Copies of 64 floats within the scratch region, each from one offset to another.
  Names order_for_copies(const std::vector<std::pair<size_t, size_t>>& copies) {
    const auto at = [](size_t offset) {
      return Operand{.region = Region::scratch, .offset = offset, .shape = {64}, .strides = {1}};
    };
    Schedule schedule{.scratch_bytes = 4096};
    for (const auto& [from, to] : copies) schedule.steps.emplace_back(MapStep{portable::Copy{}, {at(from)}, at(to)});
    open_and_forget_start_up();
    device->compile(schedule)->run();
    return order_of({"dispatch", "barrier"});
  }
};

TEST_F(Execution, BarriersStandOnlyWhereRangesConflict) {
  const Names together{"dispatch", "dispatch"}, parted{"dispatch", "barrier", "dispatch"};
  EXPECT_EQ(order_for_copies({{0, 256}, {512, 768}}), together);  // they only touch
  EXPECT_EQ(order_for_copies({{0, 256}, {0, 512}}), together);    // both read
  EXPECT_EQ(order_for_copies({{0, 256}, {508, 1024}}), parted);   // a read of one element that was written
  EXPECT_EQ(order_for_copies({{256, 1024}, {2048, 4}}), parted);  // a write of one that was read
  EXPECT_EQ(order_for_copies({{0, 256}, {1024, 256}}), parted);   // both write
  // A conflict need not be with the latest dispatch, and a barrier settles all before it.
  EXPECT_THAT(order_for_copies({{0, 256}, {512, 768}, {256, 1024}, {768, 2048}}),
              ElementsAre("dispatch", "dispatch", "barrier", "dispatch", "dispatch"));
}

TEST_F(Execution, CommandBuffersAreCommittedAsTheyAreEncoded) {
  machine.reversed = true;
  open_and_forget_start_up();
  Plan plan = counting(200);
  plan.run();
  EXPECT_THAT(order_of({"begin", "commit", "wait"}),
              ElementsAre("begin", "commit", "begin", "commit", "begin", "commit", "wait", "wait", "wait"));
  const Names order = order_of({"dispatch", "commit"});
  EXPECT_EQ(std::ranges::find(order, "commit") - order.begin(), 16);
  EXPECT_EQ(plan.output<float>(result)[7], 200);
}

TEST_F(Execution, AFailedCommandBufferIsAnError) {
  open_and_forget_start_up();
  Plan plan = counting(200);
  fault = [&](const Call& call) { return call.name == "wait" && count_of("wait") == 2 ? "GPU hang" : ""; };
  EXPECT_THAT(error_of([&] { plan.run(); }), HasSubstr("a command buffer failed on metal-sim: GPU hang"));
  EXPECT_EQ(count_of("wait"), count_of("commit"));
  plan.run();
  EXPECT_EQ(plan.output<float>(result)[0], 200);
}

TEST_F(Execution, AnEmptyGraphMakesNoCommandBufferAndNoCapture) {
  options.captured_run = 1;
  open_and_forget_start_up();
  device->compile({})->run();
  graph.output(graph.input(Type::F32, {0, 8}) + 1.0f);
  Plan(graph, *device).run();
  EXPECT_THAT(order_of({"begin", "start_capture"}), IsEmpty());
}

TEST_F(Execution, ALargerProgramMovesTheScratchMemoryThatOthersShare) {
  open();
  Plan small = counting(3);
  const size_t free = device->info().free_bytes;
  const auto large = device->compile({.scratch_bytes = 1 << 20}), other = device->compile({.scratch_bytes = 1 << 20});
  EXPECT_LT(free - device->info().free_bytes, (1U << 20) + 100);
  small.run();
  EXPECT_EQ(small.output<float>(result)[0], 3);
}

TEST_F(Execution, AProfileTimesEachStep) {
  open();
  Plan plan = counting(3);
  EXPECT_THAT(plan.profile(), AllOf(testing::SizeIs(3), Each(testing::Gt(0))));
  EXPECT_EQ(plan.output<float>(result)[0], 3);
}

class Captures : public Recorded {
 protected:
  Names run(Plan& plan) {
    calls.clear();
    logged += log_of([&] { plan.run(); });
    return order_of(
        {"start_capture", "begin", "push_debug_group", "dispatch", "pop_debug_group", "wait", "stop_capture"});
  }

  const Names plain{"begin", "dispatch", "dispatch", "wait"};
  const Names captured{"start_capture",    "begin",    "push_debug_group", "dispatch", "pop_debug_group",
                       "push_debug_group", "dispatch", "pop_debug_group",  "wait",     "stop_capture"};
  std::string logged;
};

TEST_F(Captures, OnlyTheNthComputationIsCapturedAndHasDebugGroups) {
  options.captured_run = 3;
  open();
  Plan plan = counting(2), other(graph, *device);
  EXPECT_EQ(run(plan), plain);
  EXPECT_EQ(run(other), plain);
  EXPECT_EQ(run(plan), captured);
  EXPECT_THAT(details_of("start_capture"), ElementsAre(EndsWith(".gputrace")));
  EXPECT_THAT(details_of("push_debug_group"), ElementsAre("shift", "shift"));
  EXPECT_THAT(logged, HasSubstr(details_of("start_capture").at(0)));
  for (int i = 0; i < 4; ++i) EXPECT_EQ(run(plan), plain);
}

TEST_F(Captures, ACallCapturesTheNextComputation) {
  open();
  Plan plan = counting(2);
  EXPECT_EQ(run(plan), plain);
  device->capture_next_run("mine.gputrace");
  device->compile({})->run();
  EXPECT_EQ(run(plan), captured);
  EXPECT_THAT(details_of("start_capture"), ElementsAre("mine.gputrace"));
  EXPECT_EQ(run(plan), plain);
}

TEST_F(Captures, OneThatDoesNotStartIsTriedOnceAndSaysWhatToSet) {
  options.captured_run = 1;
  fault = [](const Call& call) { return call.name == "start_capture" ? "Capture layer is not inserted" : ""; };
  open();
  Plan plan = counting(2);
  EXPECT_THAT(run(plan), ElementsAre("start_capture", "begin", "dispatch", "dispatch", "wait"));
  EXPECT_THAT(logged, AllOf(HasSubstr("Capture layer is not inserted"), HasSubstr("METAL_CAPTURE_ENABLED=1")));
  EXPECT_EQ(plan.output<float>(result)[0], 2);
  EXPECT_EQ(run(plan), plain);
}

TEST_F(Captures, OneStopsEvenIfItsComputationFails) {
  options.captured_run = 1;
  open();
  Plan plan = counting(2);
  fault = [](const Call& call) { return call.name == "wait" ? "GPU hang" : ""; };
  log_of([&] { EXPECT_THROW(plan.run(), Error); });
  EXPECT_EQ(calls.back().name, "stop_capture");
}

}  // namespace
}  // namespace skerry::metal
