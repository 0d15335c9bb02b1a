// The rule of the tensors' types, and the simulator's own checks, each shown to catch a planted fault.
#include <fmt/format.h>

#include <cmath>
#include <cstring>

#include "backends/metal/pipelines.h"
#include "backends/metal/sources.h"
#include "metal/recorded.h"

namespace skerry::metal {
namespace {

using testing::AllOf;
using testing::Contains;
using testing::HasSubstr;

using Tensors = Recorded;

TEST_F(Tensors, TheSwappedOrderCompilesOnlyForEqualTypes) {
  const auto compile = [](std::string_view weight, std::string_view order) {
    std::string source = flatten(embedded_source("backends/metal/kernels/matmul.metal"));
    constexpr std::string_view kRightOrder = "<Left, Right, float>";
    source.replace(source.find(kRightOrder), kRightOrder.size(), order);
    source.insert(0, fmt::format("#define SKERRY_FORMAT portable::BF16\n#define SKERRY_WEIGHT {}\n"
                                 "#define SKERRY_ACTIVATION half\n#define SKERRY_TENSORS 1\n",
                                 weight));
    return error_of([&] { simulator::open()->compile(source, "matmul", Language::metal4); });
  };
  EXPECT_EQ(compile("bfloat", "<Left, Right, float>"), "no error");
  EXPECT_EQ(compile("half", "<Right, Left, float>"), "no error");
  EXPECT_THAT(compile("bfloat", "<Right, Left, float>"), HasSubstr("Input types must match cooperative tensor types"));
}

TEST_F(Tensors, OneHelperMakesEveryDestination) {
  Names makers;
  for (const SourceFile& file : embedded_sources()) {
    if (file.text.find("cooperative_tensor") != std::string_view::npos) makers.emplace_back(file.path);
  }
  EXPECT_THAT(makers, testing::ElementsAre("backends/metal/kernels/tensor_product.h"));
}

// The suite's bounds, for activations that are rounded to bf16 whatever the weights are, would be eight times as wide.
// So these are whole numbers that every type holds exactly, and so are the results.
TEST_F(Tensors, EveryPairOfOperandsIsExactInMatmulsAndExperts) {
  constexpr int64_t kTokens = 70, kRows = 67, kColumns = 96;
  const auto weight = [](int64_t expert, int64_t row, int64_t column) {
    return static_cast<int>((expert + 3 * row + column) % 11) - 5;
  };
  const auto activation = [](int64_t token, int64_t column) {
    return static_cast<float>((5 * token + column) % 7 - 3);
  };
  const auto matrices = [&](Type type, const Shape& shape) {
    std::vector<uint16_t> words;
    for (int64_t i = 0; i < shape.elements(); ++i) {
      const int value = weight(i / kColumns / kRows, i / kColumns % kRows, i % kColumns);
      if (type == Type::F32) words.push_back(0);
      if (type != Type::Q8_0) words.push_back(type == Type::F16 ? portable::to_f16(value) : portable::to_bf16(value));
      if (type == Type::Q8_0 && i % 32 == 0) words.push_back(portable::to_f16(1));
      if (type == Type::Q8_0) i % 2 == 0 ? words.push_back(value & 255) : void(words.back() |= (value & 255) << 8);
    }
    const auto source = [=] { return HostTensor::from(type, shape, words); };
    return std::make_shared<Variable>(Variable{"w", type, shape, Use::matmul, source});
  };

  for (const Type activations : {Type::F16, Type::BF16, Type::F32}) {
    for (const Type type : {Type::F16, Type::BF16, Type::F32, Type::Q8_0}) {
      SCOPED_TRACE(fmt::format("{} activations and {} weights", activations, type));
      options.tensor_activations = activations;
      open_and_forget_start_up();
      Graph own;
      const Tensor x = own.input(Type::F32, {kTokens, kColumns}), choices = own.input(Type::I32, {kTokens, 1});
      const Tensor dense = matmul(x, own.variable(matrices(type, {kRows, kColumns})));
      const Tensor chosen = expert_matmul(x, own.variable(matrices(type, {2, kRows, kColumns})), choices);
      own.output(dense);
      own.output(chosen);
      Plan plan(own, *device);
      for (int64_t i = 0; i < kTokens * kColumns; ++i) plan.input<float>(x)[i] = activation(i / kColumns, i % kColumns);
      for (int32_t token = 0; token < kTokens; ++token) plan.input<int32_t>(choices)[token] = token % 2;
      plan.run();

      const std::string macros =
          fmt::format("SKERRY_WEIGHT {}\n#define SKERRY_ACTIVATION {}\n#define SKERRY_TENSORS 1",
                      operand_name(type == Type::Q8_0 ? Type::F16 : type), operand_name(activations));
      EXPECT_THAT(details_of("compile"),
                  AllOf(Contains(HasSubstr(macros)), Contains(testing::StartsWith("matmul\n")).Times(1)));
      EXPECT_THAT(details_of("dispatch"), Contains("matmul").Times(2));
      for (int64_t i = 0; i < kTokens * kRows; ++i) {
        float sums[2] = {};
        for (int64_t k = 0; k < 2 * kColumns; ++k)
          sums[k % 2] += activation(i / kRows, k / 2) * weight(k % 2, i % kRows, k / 2);
        ASSERT_EQ(plan.output<float>(dense)[i], sums[0]);
        ASSERT_EQ(plan.output<float>(chosen)[i], sums[i / kRows % 2]);
      }
    }
  }
}

class Simulator : public Recorded {
 protected:
  // Runs the statements in 64 threads, over a buffer of 64 floats that ends up in `out`. Gives the failure.
  std::string run(std::string_view statements) {
    const auto driver = simulator::open(machine);
    const auto pipeline = driver->compile(source_of(statements), "planted", Language::metal3_2);
    const auto memory = driver->allocate(sizeof out);
    const auto commands = driver->begin();
    commands->set_pipeline(*pipeline);
    commands->set_buffer(0, *memory, 0);
    commands->set_threadgroup_bytes(sizeof out);
    commands->dispatch({}, 64);
    commands->commit();
    std::string failure = commands->wait();
    std::memcpy(out.data(), memory->contents(), sizeof out);
    return failure;
  }

  static std::string source_of(std::string_view statements) {
    return fmt::format(
        "#include <metal_stdlib>\nusing namespace metal;\nkernel void planted(device float* out [[buffer(0)]], "
        "threadgroup float* shared [[threadgroup(0)]], uint i [[thread_index_in_threadgroup]]) {{ {} }}",
        statements);
  }

  std::array<float, 64> out{};
};

TEST_F(Simulator, AMissingBarrierShowsInOneOrderOnly) {
  for (const bool reversed : {false, true}) {
    machine.reversed = reversed;
    EXPECT_EQ(run("shared[i] = 1; out[i] = shared[0];"), "");
    EXPECT_EQ(std::isnan(out[63]), reversed);
    EXPECT_EQ(run("shared[i] = 1; threadgroup_barrier(mem_flags::mem_threadgroup); out[i] = shared[0];"), "");
    EXPECT_THAT(out, testing::Each(1));
  }
}

TEST_F(Simulator, CatchesAKernelsFaultsAndGoesOn) {
  EXPECT_THAT(run("if (i < 32) threadgroup_barrier(mem_flags::mem_threadgroup);"),
              HasSubstr("not all threads reached a barrier"));
  EXPECT_THAT(run("if (i != 5) out[i] = simd_sum(1.0f);"), HasSubstr("lanes of a SIMD-group diverged"));
  EXPECT_THAT(run("out[i + 1] = 0;"), HasSubstr("outside its memory"));
  EXPECT_THAT(run("shared[i + 1] = 0;"), HasSubstr("outside its memory"));
  EXPECT_THAT(run("*reinterpret_cast<device float4*>(out + i % 2) = float4(1.0f);"), HasSubstr("misaligned"));
  EXPECT_EQ(run("out[i] = simd_prefix_exclusive_sum(1.0f) + simd_shuffle_xor(i, 1);"), "");
  EXPECT_EQ(out[37], 5 + 36);
}

TEST_F(Simulator, ARemainderOfANegativeNumberGoesWrong) {
  EXPECT_EQ(run("out[i] = (int(i) - 4) % 3;"), "");
  EXPECT_EQ(out[9], 2);
  EXPECT_NE(out[0], -1);
}

#if defined(__x86_64__)
TEST_F(Simulator, FlushesSubnormalFloatsButConvertsThoseOfHalves) {
  EXPECT_EQ(run("out[i] = i < 32 ? 0x1p-100f * float(i) * 0x1p-30f : float(half(float(i) * 0x1p-24f));"), "");
  EXPECT_EQ(out[15], 0);
  EXPECT_EQ(out[16], 0x1p-126f);
  EXPECT_EQ(out[32], 0x1p-19f);
}
#endif

TEST_F(Simulator, RefusesWhatMetalDoesNotCompile) {
  for (const char* statements :
       {"device float* p = shared;", "bfloat b = 1.0f;", "out[i] = erf(1.0f);", "simd_sum(ulong(i));",
        "out[i] = min(i, 1);", "double d = 0;", "simd_shuffle_xor(1.0f, 1);"}) {
    EXPECT_THAT(error_of([&] { run(statements); }), HasSubstr("error:")) << statements;
  }
}

TEST_F(Simulator, HoldsTheHostToMetalsRules) {
  const auto driver = simulator::open();
  const auto pipeline = driver->compile(source_of(""), "planted", Language::metal3_2);
  const auto memory = driver->allocate(256);
  const auto commands = driver->begin();
  EXPECT_EQ(driver->allocate(driver->gpu().max_buffer_bytes + 1), nullptr);
  EXPECT_THAT(error_of([&] { driver->wrap({memory->contents(), 256}); }), HasSubstr("whole pages"));
  EXPECT_THAT(error_of([&] { commands->dispatch({}, 32); }), HasSubstr("needs a pipeline"));
  commands->set_pipeline(*pipeline);
  EXPECT_THAT(error_of([&] { commands->dispatch({}, 32); }), HasSubstr("lacks buffer 0"));
  EXPECT_THAT(error_of([&] { commands->dispatch({}, 1056); }), HasSubstr("threads, got 1056"));
  EXPECT_THAT(error_of([&] { commands->set_buffer(0, *memory, 256); }), HasSubstr("outside a buffer"));
  EXPECT_THAT(error_of([&] { commands->set_threadgroup_bytes(32784); }), HasSubstr("up to 32768"));
  EXPECT_THAT(error_of([&] { commands->wait(); }), HasSubstr("not committed"));
  commands->commit();
  EXPECT_THAT(error_of([&] { commands->barrier(); }), HasSubstr("after the encoder had ended"));
}

}  // namespace
}  // namespace skerry::metal
