// Each benchmark is a graph of like steps, timed as a whole, so that launches overlap as they do in a model.
#include <algorithm>
#include <chrono>

#include "base/math.h"
#include "check/cases/cases.h"
#include "check/cases/paging.h"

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

void add_chain(Cases& cases, std::string_view op, const Shape& shape,
               const std::function<Tensor(Scene&, const Tensor&)>& apply) {
  cases.add(op, format_as(shape), [=](Scene& s) {
    Tensor x = s.random_variable(shape, 0.5f, 1);
    for (int i = 0; i < 3; ++i) x = apply(s, x);
    s.expect(slice(reshape(x, {-1}), 0, 0, 1));
  });
}

void add_portable_ops(Cases& cases) {
  const Shape shape{8192, 4096};
  for (const MapOp& op : map_ops()) {
    add_chain(cases, op_name(op), shape, [=](Scene& s, const Tensor& x) {
      return map_inputs(op, [&](int i) { return i == 0 ? x : s.random_variable({shape[1]}, 0.5f, 1); });
    });
  }
  for (const RowOp& op : row_ops()) {
    add_chain(cases, op_name(op), shape, [=](Scene&, const Tensor& x) { return map_rows(op, x); });
  }
  add_chain(cases, "rope", {8192, 32, 128}, [](Scene& s, const Tensor& x) {
    return rope(x, s.random_variable({x.shape()[0], 64, 2}, -1, 1), RopePairs::split_halves);
  });
}

void add_attention(Cases& cases) {
  // Pages are all in use, so that a step reads the whole of its cache.
  for (const std::vector<Segment>& segments : {std::vector<Segment>{{16383, 1}}, std::vector<Segment>(32, {511, 1})}) {
    cases.add("attention", fmt::format("{} size=128 heads=32/8", describe(segments)), [=](Scene& s) {
      Paging paging(s, {8, 128, 64}, segments, 1);
      std::vector<Paging::Cache> caches(4);
      for (Paging::Cache& cache : caches) cache = paging.add_cache(0.5f);
      const PagedBatch batch = paging.add_batch();
      const Tensor kv = s.random_input({paging.tokens(), 8, 128});
      Tensor x = s.random_input({paging.tokens(), 32, 128});
      for (const Paging::Cache& cache : caches) x = attention(x, kv, kv, cache.in(s.graph()), batch, {0.1f});
      s.expect(slice(reshape(x, {-1}), 0, 0, 1));
    });
  }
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
    timing.bytes += resident_size(operand->type, elements);
  }
  // The last step only hands an element to the host.
  const auto like_first = [&](const Step& step) { return step.index() == first.index(); };
  const std::vector<Step>& steps = plan.schedule().steps;
  timing.seconds = median_seconds(plan) / std::count_if(steps.begin(), steps.end() - 1, like_first);
  return timing;
}

}  // namespace

void run_benchmarks(Device& device, const Selection& selection, const std::function<void(const Timing&)>& report) {
  Cases cases;
  for (const auto add : {add_matvecs, add_attention, add_portable_ops}) add(cases);
  for (const Case& one : cases.select(selection)) {
    Scene scene(one.name);
    one.build(scene);
    for (const Stage& stage : scene.stages()) {
      Plan plan(stage.graph, device);
      for (const std::vector<Stage::Write>& run : stage.runs) {
        for (const auto& [input, values] : run) std::ranges::copy(values.bytes, plan.input<std::byte>(input).begin());
        plan.run();
      }
      if (!stage.results.empty()) report(time_steps(one, plan));
    }
  }
}

}  // namespace skerry::check
