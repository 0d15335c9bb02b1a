// The conformance suite on each instruction set, and what the CPU back end promises beyond it.
#include "backends/cpu/cpu.h"

#include <gmock/gmock.h>

#include <algorithm>
#include <cmath>
#include <numeric>
#include <random>

#include "backends/reference/reference.h"
#include "check/check.h"
#include "graph/mapping.h"
#include "graph/ops.h"
#include "graph/streaming.h"
#include "plan/plan.h"
#include "portable/half.h"
#include "portable/sampling.h"

namespace skerry {
namespace {

using Floats = std::vector<float>;

Floats random_floats(int64_t count, unsigned seed) {
  std::minstd_rand random(seed);
  Floats values(count);
  for (float& value : values) value = static_cast<float>(random()) * 0x1p-30f - 1;
  return values;
}

// Random bytes, so that every code and scale occurs, drawn again where a block's weights are not moderate.
HostTensor random_matrix(Type type, int64_t rows, int64_t columns) {
  std::minstd_rand random(1);
  std::vector<uint8_t> bytes(byte_size(type, rows * columns));
  Floats weights(info(type).block_weights);
  const int64_t size = info(type).block_bytes;
  for (uint8_t* block = bytes.data(); block < bytes.data() + bytes.size(); block += size) {
    do {
      std::generate_n(block, size, [&] { return random() >> 8; });
      unpack(type, block, weights);
    } while (!std::ranges::all_of(weights, [](float weight) { return std::abs(weight) < 1000; }));
  }
  return HostTensor::from(type, {rows, columns}, std::move(bytes));
}

Tensor matrix(Graph& graph, const HostTensor& values) {
  return graph.variable(
      std::make_shared<Variable>("matrix", values.type, values.shape, Use::matmul, [=] { return values; }));
}

Floats multiply(Device& device, const HostTensor& weights, std::span<const float> x) {
  Graph graph;
  const Tensor in = graph.input(Type::F32, {std::ssize(x) / weights.shape[1], weights.shape[1]});
  const Tensor out = graph.output(matmul(in, matrix(graph, weights)));
  Plan plan(graph, device);
  std::ranges::copy(x, plan.input<float>(in).begin());
  plan.run();
  return {plan.output<float>(out).begin(), plan.output<float>(out).end()};
}

// A prompt of `depth` tokens and then `tokens` more, whose outputs it gives. The last token's value is `last_value`.
Floats attend(Device& device, int32_t depth, int32_t tokens, int32_t window, float last_value = 1) {
  constexpr int64_t kSize = 24, kPage = 32;
  const int64_t pages = (depth + tokens) / kPage + 1;
  const auto cache = [&] {
    return std::make_shared<Variable>("cache", Type::F16, Shape{pages, 1, kPage, kSize}, Use::cache);
  };
  const auto keys = cache(), values = cache();
  Floats result;
  for (const auto& [first, count, seen] : {std::tuple(0, depth, 1), std::tuple(depth, tokens, window)}) {
    Graph graph;
    const Tensor q = graph.input(Type::F32, {count, 3, kSize});
    const Tensor k = graph.input(Type::F32, {count, 1, kSize}), v = graph.input(Type::F32, {count, 1, kSize});
    const PagedBatch batch{graph.input(Type::I32, {count}), graph.input(Type::I32, {count}),
                           graph.input(Type::I32, {1, pages})};
    const Tensor out =
        graph.output(attention(q, k, v, {graph.variable(keys), graph.variable(values)}, batch, {2, seen}));
    Plan plan(graph, device);
    for (const Tensor& x : {q, k, v}) {
      std::ranges::copy(random_floats(x.shape().elements(), 1 + first + x.node()), plan.input<float>(x).begin());
    }
    if (first > 0) plan.input<float>(v).back() = last_value;
    std::ranges::fill(plan.input<int32_t>(batch.sequences), 0);
    std::iota(plan.input<int32_t>(batch.positions).begin(), plan.input<int32_t>(batch.positions).end(), first);
    std::iota(plan.input<int32_t>(batch.page_table).rbegin(), plan.input<int32_t>(batch.page_table).rend(), 0);
    plan.run();
    result.assign(plan.output<float>(out).begin(), plan.output<float>(out).end());
  }
  return result;
}

std::vector<Type> weight_formats() {
#define SKERRY_ENTRY(Format) Type::Format,
  return {SKERRY_FORMATS(SKERRY_ENTRY)};
#undef SKERRY_ENTRY
}

// Past one chunk, and not a whole number of them where the format allows.
int64_t columns_for(Type type) { return (301 / info(type).block_weights + 1) * info(type).block_weights; }

class Cpu : public testing::TestWithParam<std::string> {
 protected:
  std::shared_ptr<Device> one = open_cpu(1, GetParam()), many = open_cpu(5, GetParam());
};

TEST_P(Cpu, Conforms) {
  check::run_cases(*many, {}, [](const check::Outcome& outcome) { EXPECT_EQ(outcome.failure, "") << outcome.name; });
}

TEST_P(Cpu, RepackingLosesNothing) {
  for (const Type type : weight_formats()) {
    const HostTensor weights = random_matrix(type, 37, columns_for(type));
    Graph graph;
    const Tensor rows = graph.input(Type::I32, {37}), out = graph.output(get_rows(matrix(graph, weights), rows));
    Plan plan(graph, *many);
    std::iota(plan.input<int32_t>(rows).begin(), plan.input<int32_t>(rows).end(), 0);
    plan.run();
    Floats expected(weights.shape.elements());
    unpack(type, weights.bytes.data(), expected);
    EXPECT_TRUE(std::ranges::equal(plan.output<float>(out), expected)) << format_as(type);
  }
}

// Whole numbers with a 127 in every block survive the rounding to 8 bits, which leaves only the error of f32 sums.
TEST_P(Cpu, ProductsOfBytesAreExact) {
  for (const Type type : weight_formats()) {
    const HostTensor weights = random_matrix(type, 37, columns_for(type));
    Floats x = random_floats(2 * columns_for(type), 2);
    for (int64_t i = 0; i < std::ssize(x); ++i)
      x[i] = i % 32 == 0 || i >= columns_for(type) ? 127 : std::round(127 * x[i]);
    const float tolerance = 0x1p-23f * 127 * 1000 * columns_for(type);
    EXPECT_THAT(multiply(*many, weights, x),
                testing::Pointwise(testing::FloatNear(tolerance), multiply(*open_reference(), weights, x)))
        << format_as(type);
  }
}

// From 64 tokens on, some formats take dots of 16 bits.
TEST_P(Cpu, ProductsDependOnNeitherThreadsNorBatch) {
  for (const Type type : weight_formats()) {
    const HostTensor weights = random_matrix(type, 150, columns_for(type));
    const Floats x = random_floats(261 * columns_for(type), 3), all = multiply(*one, weights, x);
    const Floats few = multiply(*one, weights, std::span(x).first(63 * columns_for(type)));
    const bool has_two_ways =
        type == Type::F16 || type == Type::BF16 ||
        (GetParam() == "avx2" && (type == Type::Q8_0 || type == Type::IQ4_NL || type == Type::IQ4_XS));
    for (const int tokens : {1, 2, 3, 4, 5, 7, 11, 23, 64, 71, 261}) {
      const Floats& expected = has_two_ways && tokens < 64 ? few : all;
      const Floats some = multiply(*many, weights, std::span(x).first(tokens * columns_for(type)));
      EXPECT_TRUE(std::equal(some.begin(), some.end(), expected.begin()))
          << format_as(type) << ", " << tokens << " tokens";
    }
  }
}

// Many engines round activations to the type of such weights. This is no less accurate than that, even with outliers.
TEST_P(Cpu, ManyTokensErrLessThanActivationsInF16) {
  constexpr int64_t kRows = 64, kColumns = 1000, kTokens = 70;
  for (const Type type : {Type::F16, Type::BF16}) {
    for (const float outlier : {1.0f, 300.0f}) {
      std::mt19937 random(8);
      std::normal_distribution<float> bell;
      std::vector<uint16_t> bits(kRows * kColumns);
      for (uint16_t& weight : bits) weight = (type == Type::F16 ? portable::to_f16 : portable::to_bf16)(bell(random));
      const HostTensor weights = HostTensor::from(type, {kRows, kColumns}, std::move(bits));
      Floats x(kTokens * kColumns), halves(x.size());
      for (size_t i = 0; i < x.size(); ++i) {
        x[i] = bell(random) * (i % 200 == 0 ? outlier : 1);
        halves[i] = portable::from_f16(portable::to_f16(x[i]));
      }
      const Floats exact = multiply(*open_reference(), weights, x);
      const auto squared_error = [&](const Floats& got) {
        return std::transform_reduce(got.begin(), got.end(), exact.begin(), 0.0, std::plus(),
                                     [](double a, double b) { return (a - b) * (a - b); });
      };
      EXPECT_LT(squared_error(multiply(*many, weights, x)), squared_error(multiply(*open_reference(), weights, halves)))
          << format_as(type) << ", outliers of " << outlier;
    }
  }
}

// A token that lines up with a row has the largest dot there is, whatever their sizes.
TEST_P(Cpu, ManyTokensOverflowNoDot) {
  constexpr int64_t kColumns = 256, kTokens = 64;
  for (const float size : {0x1p-80f, 1.0f, 0x1p80f}) {
    std::vector<uint16_t> bits(kTokens * kColumns);
    Floats x(bits.size());
    for (int64_t i = 0; i < std::ssize(x); ++i) {
      const int64_t row = i / kColumns;
      if (i % kColumns > 4 * row) continue;
      bits[i] = portable::to_bf16(size * (1 + row / 64.0f));
      x[i] = 1 / size;
    }
    const HostTensor weights = HostTensor::from(Type::BF16, {kTokens, kColumns}, std::move(bits));
    EXPECT_THAT(multiply(*many, weights, x),
                testing::Pointwise(testing::FloatNear(0.1f), multiply(*open_reference(), weights, x)))
        << size;
  }
}

// Activations of a bell's shape let AVX2 sum each group in 16 bits. Some tokens here do, and those beside them do not.
TEST_P(Cpu, SmallAndLargeActivationsShareABatch) {
  for (const Type type : weight_formats()) {
    const int64_t columns = columns_for(type);
    const HostTensor weights = random_matrix(type, 37, columns);
    Floats x = random_floats(40 * columns, 6);
    for (int64_t i = 0; i < std::ssize(x); ++i) {
      const int64_t token = i / columns;
      x[i] = i % 256 == token ? 127 : token < 8 ? std::round(40 * x[i]) : (token % 2 == 0 ? 3 : -3) * token;
      if (info(type).block_weights < 256 && i % 32 == 0) x[i] = 127;
    }
    const Floats all = multiply(*many, weights, x);
    const float tolerance = 0x1p-23f * 127 * 1000 * columns;
    EXPECT_THAT(all, testing::Pointwise(testing::FloatNear(tolerance), multiply(*open_reference(), weights, x)))
        << format_as(type);
    for (int token = 0; token < 40; ++token) {
      const Floats alone = multiply(*one, weights, std::span(x).subspan(token * columns, columns));
      EXPECT_TRUE(std::equal(alone.begin(), alone.end(), all.begin() + token * 37)) << format_as(type) << ", " << token;
    }
  }
}

// The furthest codes against activations that fill only the first, or the second, pair of each four columns.
TEST_P(Cpu, NarrowSumsDoNotOverflow) {
  for (const Type type : {Type::Q4_K, Type::Q5_K, Type::Q6_K}) {
    std::vector<uint8_t> bytes(byte_size(type, 256), type == Type::Q6_K ? 0 : 255);
    // Their f16 units become 1, and every other scale of Q6_K becomes 60.
    const auto fields = type == Type::Q6_K ? std::span(bytes).last(18) : std::span(bytes).first(4);
    for (size_t i = 0; i < fields.size(); ++i) fields[i] = i % 2 * 0x3c;
    const HostTensor weights = HostTensor::from(type, {1, 256}, std::move(bytes));
    Floats x(256 * 256);
    for (int i = 0; i < std::ssize(x); ++i) {
      const int token = i / 256, level = token / 8 * 4 + 3;
      x[i] = i % 256 == 0 ? 127 : i / 2 % 2 == token / 4 % 2 ? level : 0;
    }
    EXPECT_THAT(multiply(*one, weights, x),
                testing::Pointwise(testing::FloatNear(16), multiply(*open_reference(), weights, x)))
        << format_as(type);
  }
}

TEST_P(Cpu, MappedWeightsGiveTheSameBitsAndAreNotCopied) {
  constexpr int64_t kExperts = 3, kRows = 150, kTokens = 30;
  for (const Type type : weight_formats()) {
    const int64_t columns = columns_for(type);
    const auto run = [&](bool mapped, bool clears) {
      HostTensor values = random_matrix(type, kExperts * kRows, columns);
      Graph graph;
      const auto weights = [&](const Shape& shape) {
        const auto variable = std::make_shared<Variable>("weights", type, shape, Use::matmul, [&] { return values; });
        // The test's memory is no file's, so its pages must not be dropped, as loading a mapped matrix would.
        values.mapped = mapped;
        variable->buffer = mapped ? dynamic_cast<WeightMapper&>(*many).map(*variable) : many->load(*variable);
        return graph.variable(variable);
      };
      const Tensor all = weights({kExperts * kRows, columns}), experts = weights({kExperts, kRows, columns});
      const Tensor x = graph.input(Type::F32, {kTokens, columns}), choices = graph.input(Type::I32, {kTokens, 1});
      const std::array outs{graph.output(matmul(x, all)), graph.output(expert_matmul(x, experts, choices)),
                            graph.output(get_rows(all, reshape(choices, {kTokens})))};
      Plan plan(graph, *many);
      std::ranges::copy(random_floats(kTokens * columns, 7), plan.input<float>(x).begin());
      for (int i = 0; i < kTokens; ++i) plan.input<int32_t>(choices)[i] = i * i % 7 % kExperts;
      if (clears) std::fill_n(const_cast<std::byte*>(values.bytes.data()), values.bytes.size(), std::byte{});
      plan.run();
      Floats results;
      for (const Tensor& out : outs) std::ranges::copy(plan.output<float>(out), std::back_inserter(results));
      return results;
    };
    EXPECT_EQ(run(true, false), run(false, true)) << format_as(type);
    EXPECT_THAT(run(true, true), testing::Each(0.0f)) << format_as(type);
  }
}

TEST_P(Cpu, NanActivationReachesItsTokenAlone) {
  for (const Type type : weight_formats()) {
    Floats x = random_floats(2 * columns_for(type), 4);
    x[40] = NAN;
    EXPECT_THAT(multiply(*one, random_matrix(type, 1, columns_for(type)), x),
                testing::ElementsAre(testing::IsNan(), testing::Not(testing::IsNan())));
  }
}

TEST_P(Cpu, SplitAttentionIsRightAndRepeatable) {
  for (const auto& [tokens, window] : {std::pair(1, 0), {2, 1500}, {21, 0}, {21, 1100}, {70, 5}}) {
    const Floats got = attend(*many, 2040, tokens, window);
    EXPECT_THAT(got, testing::Pointwise(testing::FloatNear(1e-5f), attend(*open_reference(), 2040, tokens, window)));
    EXPECT_EQ(got, attend(*one, 2040, tokens, window));
  }
}

TEST_P(Cpu, InfiniteValueDoesNotReachEarlierTokens) {
  const Floats got = attend(*one, 10, 4, 0, INFINITY), finite = attend(*one, 10, 4, 0);
  EXPECT_TRUE(std::isinf(got.back()));
  EXPECT_TRUE(std::equal(got.begin(), got.begin() + got.size() / 4 * 3, finite.begin()));
}

TEST_P(Cpu, DrawsTheReferencesTokens) {
  constexpr int64_t kRows = 48, kVocabulary = 1003;
  const auto draw = [](Device& device) {
    Graph graph;
    const Tensor logits = graph.input(Type::F32, {kRows, kVocabulary}), options = graph.input(Type::I32, {kRows, 6});
    const Tensor adjustments = graph.input(Type::I32, {kRows, 1, 3}),
                 out = graph.output(sample(logits, options, adjustments));
    Plan plan(graph, device);
    const auto with_ties = [](float x) { return std::round(200 * x) / 64; };
    std::ranges::transform(random_floats(kRows * kVocabulary, 5), plan.input<float>(logits).begin(), with_ties);
    for (uint32_t row = 0; row < kRows; ++row) {
      plan.input<portable::SamplingRow>(options)[row] = {
          row % 3 * 2.0f, row & 1 ? 9 : 0, row & 2 ? 0.3f : 1, row & 4 ? 0.9f : 0, {row, 7}};
      plan.input<portable::LogitAdjustment>(adjustments)[row] = {5, 1, NAN};
    }
    plan.run();
    return std::vector(plan.output<int32_t>(out).begin(), plan.output<int32_t>(out).end());
  };
  EXPECT_EQ(draw(*many), draw(*open_reference()));
}

INSTANTIATE_TEST_SUITE_P(Targets, Cpu, testing::ValuesIn(cpu_targets()), [](const auto& info) { return info.param; });

TEST(CpuDevice, RefusesAnUnknownTarget) {
  EXPECT_THAT([] { open_cpu(1, "abacus"); }, testing::ThrowsMessage<Error>(testing::HasSubstr(cpu_targets().front())));
}

TEST(CpuDevice, RefusesASourceOfTheWrongSize) {
  for (const Use use : {Use::plain, Use::matmul}) {
    const Variable variable{"short", Type::F32, {4, 8}, use, [] { return random_matrix(Type::F32, 3, 8); }};
    EXPECT_THROW(open_cpu(1)->load(variable), Error);
  }
}

TEST(CpuDevice, RepackedMatricesAreWithinTwoPercentOfTheirFiles) {
  const auto device = open_cpu(1);
  for (const TypeInfo& format : all_types()) {
    if (format.type == Type::I32) continue;
    const auto loaded = device->load({"matrix", format.type, {64, 512}, Use::matmul});
    EXPECT_LE(dynamic_cast<HostMatrix&>(*loaded).span().size(), 1.02 * byte_size(format.type, 64 * 512)) << format.name;
  }
}

TEST(CpuDevice, RunningOutOfMemoryIsAnError) {
  const Variable huge{"huge", Type::F32, {int64_t{1} << 30, int64_t{1} << 28}};
  EXPECT_THAT([&] { open_cpu(1)->load(huge); }, testing::ThrowsMessage<Error>(testing::HasSubstr("out of memory")));
}

}  // namespace
}  // namespace skerry
