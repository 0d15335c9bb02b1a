// A network of your own: two layers that compute exclusive or.
#include <skerry/tensors.h>

#include <algorithm>
#include <cstdio>

int main() {
  using namespace skerry;
  Graph graph;
  const auto weights = [&](const char* name, const Shape& shape, std::vector<float> values, Use use) {
    return graph.variable(make_variable(name, shape, std::move(values), use));
  };

  const Tensor x = graph.input(Type::F32, {4, 2});
  const Tensor hidden = gelu_tanh(matmul(x, weights("up", {2, 2}, {10, 10, 10, 10}, Use::matmul)) +
                                  weights("bias", {2}, {0, -10}, Use::plain));
  const Tensor y = graph.output(matmul(hidden, weights("down", {1, 2}, {0.1f, -0.2f}, Use::matmul)));

  SplitPlan plan(graph, {open_device("auto")}, [&](const Intermediate& what) { return what.node == hidden.node(); });
  std::ranges::copy(std::vector<float>{0, 0, 0, 1, 1, 0, 1, 1}, plan.input<float>(x).begin());
  plan.run([](const Intermediate& what, std::span<const std::byte> bytes) {
    std::printf("%s made %zu bytes\n", what.op.c_str(), bytes.size());
  });
  for (const float value : plan.output<float>(y)) std::printf("%d ", value > 0.5f);
  std::printf("\n");
}
