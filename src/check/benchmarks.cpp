// Each benchmark is a graph of like steps, timed as a whole, so that launches overlap as they do in a model.
#include <algorithm>
#include <chrono>

#include "base/math.h"
#include "check/cases/cases.h"
#include "check/cases/paging.h"
#include "graph/cache_types.h"

namespace skerry::check {
namespace {

// More than the last cache of a GPU or of most CPUs.
constexpr size_t kWorkingBytes = size_t{256} << 20;
constexpr std::chrono::duration<double> kTimePerBenchmark(0.25);

void add_matvecs(Cases& cases) {
  for (const Type type : weight_formats()) {
    for (const int64_t tokens : {1, 8}) {
      const Shape shape{14336, 4096};
      cases.add("matmul", fmt::format("{} {} tokens={}", type, shape, tokens), [=](Scene& s) {
        const HostTensor weights = s.random.weights(type, shape);
        // Each adds to the last, so that only one result goes to the host.
        Tensor sum;
        for (size_t i = 0; i < divide_up(kWorkingBytes, weights.bytes.size()); ++i) {
          const Tensor y = matmul(s.random_input({tokens, shape[1]}), s.variable(weights, Use::matmul));
          sum = sum ? sum + y : y;
        }
        s.expect(slice(sum, 1, 0, 1));
      });
    }
  }
}

// Tokens are spread evenly over the experts.
void add_experts(Cases& cases) {
  constexpr int64_t kExperts = 32, kUsed = 8;
  for (const Type type : {Type::Q4_K, Type::MXFP4}) {
    for (const int64_t tokens : {1, 128}) {
      const Shape shape{kExperts, 1536, 2048};
      cases.add("experts", fmt::format("{} {} tokens={}", type, shape, tokens), [=](Scene& s) {
        const HostTensor weights = s.random.weights(type, shape);
        std::vector<int32_t> choices(tokens * kUsed);
        for (size_t i = 0; i < choices.size(); ++i) choices[i] = static_cast<int32_t>(i % kExperts);
        const Tensor chosen = s.input({tokens, kUsed}, choices), x = s.random_input({tokens, shape[2]});
        const size_t bytes_read = weights.bytes.size() * std::min(tokens * kUsed, kExperts) / kExperts;
        for (size_t i = 0; i < divide_up(kWorkingBytes, bytes_read); ++i) {
          s.expect(slice(reshape(expert_matmul(x, s.variable(weights, Use::matmul), chosen), {-1}), 0, 0, 1));
        }
      });
    }
  }
}

using Draw = std::function<Tensor(const Shape&)>;

// `apply` gets a large x, and draws any other inputs.
void add_repeats(Cases& cases, std::string_view op, const Shape& shape,
                 const std::function<Tensor(const Tensor&, const Draw&)>& apply, std::string_view details = "") {
  cases.add(op, fmt::format("{}{}", shape, details), [=](Scene& s) {
    const Draw draw = [&](const Shape& other) { return s.random_variable(other, 0.5f, 1); };
    const Tensor x = draw(shape);
    for (int i = 0; i < 3; ++i) s.expect(slice(reshape(apply(x, draw), {-1}), 0, 0, 1));
  });
}

void add_portable_ops(Cases& cases) {
  const Shape shape{8192, 4096};
  for (const MapOp& op : map_ops()) {
    add_repeats(cases, op_name(op), shape, [=](const Tensor& x, const Draw& draw) {
      return map_inputs(op, [&](int i) { return i == 0 ? x : draw({shape[1]}); });
    });
  }
  for (const RowOp& op : row_ops()) {
    add_repeats(cases, op_name(op), shape, [=](const Tensor& x, const Draw& draw) {
      return map_row_inputs(op, [&](int i) { return i == 0 ? x : draw({shape[1]}); });
    });
  }
  const std::pair<const char*, Tensor (*)(const Tensor&)> of_one_input[] = {
      {"cast", [](const Tensor& x) { return cast(x, Type::BF16); }},
      {"pad", [](const Tensor& x) { return pad(x, {3}, {5}, Padding::reflect); }},
      {"roll", [](const Tensor& x) { return roll(x, {5, -77}); }},
      {"concat", [](const Tensor& x) { return concat(slice(x, 1, 1000, 3096), slice(x, 1, 0, 1000), 1); }},
      {"cumsum", cumsum},
      {"argmax", argmax},
      {"top_k", [](const Tensor& x) { return top_k(x, 8); }},
  };
  for (const auto& named : of_one_input) {
    add_repeats(cases, named.first, shape, [=](const Tensor& x, const Draw&) { return named.second(x); });
  }
  add_repeats(
      cases, "cast", shape, [](const Tensor& x, const Draw&) { return dense(permute(x, {1, 0})); }, " transposed");
  add_repeats(
      cases, "masked_softmax", {8, 1024, 4096},
      [](const Tensor& x, const Draw& draw) {
        return map_rows(portable::MaskedSoftmax{}, x, {draw({4096}), draw({8, 1, 1}), draw({8, 1, 1})});
      },
      " by heads");
  add_repeats(cases, "rope", {8192, 32, 128}, [](const Tensor& x, const Draw& draw) {
    return rope(x, draw({x.shape()[0], 64, 2}), RopePairs::split_halves);
  });
  add_repeats(cases, "ssm_conv", {1, 8192, 4096},
              [](const Tensor& x, const Draw& draw) { return ssm_conv(x, draw({4096, 4})); });
  add_repeats(cases, "pool", {8, 64, 256, 256},
              [](const Tensor& x, const Draw&) { return pool2d(x, Pooling::max, {2, 2}, {2, 2}); });
  add_repeats(
      cases, "conv", {8, 64, 256, 256},
      [](const Tensor& x, const Draw& draw) { return conv2d(x, draw({64, 1, 3, 3}), {1, 1}, {1, 1}, 64); },
      " depthwise");
  add_repeats(cases, "upscale", {8, 64, 128, 128},
              [](const Tensor& x, const Draw&) { return upscale(x, 256, 256, Interpolation::nearest); });
  add_repeats(
      cases, "upscale", {8, 64, 128, 128},
      [](const Tensor& x, const Draw&) { return upscale(x, 256, 256, Interpolation::bilinear); }, " bilinear");
  add_repeats(cases, "batched_matmul", {4, 1024, 1024},
              [](const Tensor& x, const Draw&) { return batched_matmul(x, x); });
}

// Pages are all in use, so that a step reads the whole of its cache.
void add_attention_over(Cases& cases, const std::vector<Segment>& segments, int64_t heads, const CacheShape& shape) {
  const std::string details =
      fmt::format("{} size={} heads={}/{} cache={}", describe(segments), shape.size, heads, shape.kv_heads, shape.keys);
  cases.add("attention", details, [=](Scene& s) {
    Paging paging(s, shape, segments, 1);
    std::vector<Paging::Cache> caches(4);
    for (Paging::Cache& cache : caches) cache = paging.add_cache(0.5f);
    const PagedBatch batch = paging.add_batch();
    const Tensor kv = s.random_input({paging.tokens(), shape.kv_heads, shape.size});
    Tensor x = s.random_input({paging.tokens(), heads, shape.size});
    for (const Paging::Cache& cache : caches) x = attention(x, kv, kv, cache.in(s.graph()), batch, {0.1f});
    s.expect(slice(reshape(x, {-1}), 0, 0, 1));
  });
}

// Very short and very long rows; and one token's worth, where each step waits for the last and only latency counts.
void add_other_shapes(Cases& cases) {
  const std::pair<const char*, Tensor (*)(const Tensor&)> along_rows[] = {
      {"rms_norm", [](const Tensor& x) { return rms_norm(x, 1e-6f); }},
      {"softmax", [](const Tensor& x) { return softmax(x); }},
      {"sum", sum},
      {"cumsum", cumsum},
      {"argmax", argmax},
  };
  for (const auto& named : along_rows) {
    for (const Shape& shape : {Shape{262144, 128}, Shape{1, 33554432}}) {
      add_repeats(cases, named.first, shape, [=](const Tensor& x, const Draw&) { return named.second(x); });
    }
  }
  const std::pair<const char*, Tensor (*)(const Tensor&)> small[] = {
      along_rows[0], along_rows[1], {"maximum", [](const Tensor& x) { return maximum(x, x); }}, {"tanh", tanh}};
  for (const auto& named : small) {
    cases.add(named.first, "[1, 4096] in a chain", [=](Scene& s) {
      Tensor x = s.random_variable({1, 4096}, 0.5f, 1);
      for (int i = 0; i < 200; ++i) x = named.second(x);
      s.expect(x);
    });
  }
}

void add_attention(Cases& cases) {
  for (const Type type : kCacheTypes) add_attention_over(cases, {{16383, 1}}, 32, {8, 128, 64, type, type});
  add_attention_over(cases, std::vector<Segment>(32, {511, 1}), 32, {8, 128, 64});
  add_attention_over(cases, {{16383, 1}}, 64, {8, 64, 64});
  add_attention_over(cases, {{16383, 1}}, 16, {2, 512, 64});
}

double median_seconds(Plan& plan) {
  using Clock = std::chrono::steady_clock;
  std::vector<double> seconds;
  for (const auto end = Clock::now() + kTimePerBenchmark; seconds.size() < 3 || Clock::now() < end;) {
    const auto start = Clock::now();
    plan.run();
    seconds.push_back(std::chrono::duration<double>(Clock::now() - start).count());
  }
  std::ranges::sort(seconds);
  return seconds[seconds.size() / 2];
}

// Of the steps like the first. A broadcast input counts once.
Timing time_steps(const Case& one, Plan& plan) {
  const Step& first = plan.schedule().steps.front();
  auto [all, written] = operands(first);
  all.insert(all.end(), written.begin(), written.end());
  Timing timing{one.name};
  for (const Operand* operand : all) {
    int64_t elements = 1;
    for (int axis = 0; axis < operand->shape.rank(); ++axis) {
      if (operand->strides[axis] != 0) elements *= operand->shape[axis];
    }
    if (const auto* experts = std::get_if<ExpertsStep>(&first); experts && operand == &experts->parts[0].weights) {
      elements = elements / operand->shape[0] * std::min(operand->shape[0], experts->choices.shape.elements());
    }
    timing.bytes += byte_size(operand->type, elements);
  }
  // Other steps only hand an element to the host.
  const Shape& shape = written[0]->shape;
  const auto like_first = [&](const Step& step) {
    return step.index() == first.index() && operands(step).outputs[0]->shape == shape;
  };
  timing.seconds = median_seconds(plan) / std::ranges::count_if(plan.schedule().steps, like_first);
  return timing;
}

Timing time_case(const Case& one, Device& device) {
  Scene scene(one.name);
  one.build(scene);
  Timing timing;
  for (const Stage& stage : scene.stages()) {
    Plan plan(stage.graph, device);
    for (const std::vector<Stage::Write>& run : stage.runs) {
      for (const auto& [input, values] : run) std::ranges::copy(values.bytes, plan.input<std::byte>(input).begin());
      plan.run();
    }
    if (!stage.results.empty()) timing = time_steps(one, plan);
  }
  return timing;
}

}  // namespace

void run_benchmarks(Device& device, const Selection& selection, const std::function<void(const Timing&)>& report) {
  Cases cases;
  for (const auto add : {add_matvecs, add_experts, add_attention, add_portable_ops, add_other_shapes}) add(cases);
  const std::vector<Case> selected = cases.select(selection);
  double bandwidth = device.info().bytes_per_second;
  if (bandwidth == 0) {
    const Timing copy = time_case(cases.select({"copy"})[0], device);
    bandwidth = copy.bytes / copy.seconds;
  }
  for (const Case& one : selected) {
    Timing timing = time_case(one, device);
    timing.share = timing.bytes / timing.seconds / bandwidth;
    report(timing);
  }
}

}  // namespace skerry::check
