#include <limits>

#include "base/math.h"
#include "check/cases/inputs.h"

namespace skerry::check {
namespace {

// The first and last rows, a repeat, those just and far outside the table, and then any.
Tensor edge_indices(Scene& scene, int32_t rows, int64_t count) {
  using Limits = std::numeric_limits<int32_t>;
  std::vector<int32_t> indices{rows - 1, 0, rows - 1, -1, rows, Limits::max(), Limits::min()};
  while (std::ssize(indices) < count) indices.push_back(scene.random.below(rows));
  indices.resize(count);
  return scene.input({count}, std::move(indices));
}

}  // namespace

void add_get_rows_cases(Cases& cases) {
  struct Sizes {
    int32_t rows, columns, count;
  };
  for (const Type type : weight_formats()) {
    for (const Use use : {Use::plain, Use::matmul}) {
      for (const Sizes sizes : {Sizes{1, 7, 1}, {17, 576, 40}, {1001, 1280, 130}}) {
        const Shape shape{sizes.rows, round_up(sizes.columns, info(type).block_weights)};
        const char* use_name = use == Use::plain ? "plain" : "matmul";
        cases.add("get_rows", fmt::format("{} {} {} count={}", type, use_name, shape, sizes.count), [=](Scene& s) {
          s.expect(get_rows(s.random_weights(type, shape, use), edge_indices(s, sizes.rows, sizes.count)));
        });
      }
    }
  }
  OpCases{cases, "get_rows"}.add(
      "of any values", [](Inputs& in) { return get_rows(in.values({6, 37}), in.indices({in.batch(9)}, -1, 7)); });
  cases.add("get_rows", "of a result",
            [](Scene& s) { s.expect(get_rows(silu(s.random_input({40, 101})), edge_indices(s, 40, 9))); });
  cases.add("get_rows", "of a slice",
            [](Scene& s) { s.expect(get_rows(slice(s.random_input({40, 33}), 0, 1, 20), edge_indices(s, 20, 9))); });
}

}  // namespace skerry::check
