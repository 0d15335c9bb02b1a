// Every registered map and row op, and the index ops, whose shapes are their own.
#include <cmath>

#include "check/cases/cases.h"

namespace skerry::check {
namespace {

void add_map_cases(Cases& cases, const MapOp& op) {
  const auto add = [&](std::string_view details, const std::function<Tensor(Scene&, int)>& input) {
    cases.add(op_name(op), details, [=](Scene& s) { s.expect(map_inputs(op, [&](int i) { return input(s, i); })); });
  };
  for (const Shape& shape : {Shape{}, {7}, {1, 4096}, {3, 1000}, {2, 3, 5, 33}, {130, 1031}}) {
    add(format_as(shape), [=](Scene& s, int) { return s.random_input(shape, 6); });
  }
  for (const float magnitude : {1e-12f, 100.0f, 1e5f}) {
    add(fmt::format("up to {}", magnitude), [=](Scene& s, int) { return s.random_input({5, 67}, magnitude); });
  }
  add("of variables", [](Scene& s, int) { return s.random_variable({9, 64}, -6, 6); });
  add("transposed", [](Scene& s, int) { return permute(s.random_input({37, 70}, 6), {1, 0}); });
  add("permuted", [](Scene& s, int) { return permute(s.random_input({2, 5, 3, 32}, 6), {2, 0, 1, 3}); });
  add("sliced columns", [](Scene& s, int i) { return slice(s.random_input({11, 200}, 6), 1, 1 + 2 * i, 64); });
  add("unaligned", [](Scene& s, int i) { return slice(s.random_input({300}, 6), 0, 1 + i, 256); });
  add("every third", [](Scene& s, int) { return slice(s.random_input({4, 50, 3}, 6), 2, 1, 1); });
  if (input_count(op) == 1) return;

  const std::pair<Shape, Shape> broadcasts[] = {{{5, 576}, {576}}, {{100}, {7, 100}}, {{6, 65}, {6, 1}},
                                                {{6, 1}, {1, 65}}, {{3, 40}, {}},     {{2, 1, 5, 16}, {3, 1, 16}}};
  for (const auto& shapes : broadcasts) {
    add(fmt::format("{} with {}", shapes.first, shapes.second),
        [=](Scene& s, int i) { return s.random_input(i == 0 ? shapes.first : shapes.second, 6); });
  }
}

void add_row_cases(Cases& cases, const RowOp& op) {
  const auto add = [&](std::string_view details, const std::function<Tensor(Scene&)>& input) {
    cases.add(op_name(op), details, [=](Scene& s) { s.expect(map_rows(op, input(s))); });
  };
  for (const Shape& shape :
       {Shape{1}, {3, 7}, {1, 576}, {2, 1025}, {1, 4096}, {5, 3, 128}, {300, 100}, {2, 28672}, {70000, 2}}) {
    add(format_as(shape), [=](Scene& s) { return s.random_input(shape, 3); });
  }
  for (const float magnitude : {0.0f, 1e-3f, 1e5f}) {
    add(fmt::format("up to {}", magnitude), [=](Scene& s) { return s.random_input({4, 768}, magnitude); });
  }
  add("far from zero", [](Scene& s) { return s.input({4, 768}, s.random.uniform(4 * 768, 999, 1001)); });
  add("unaligned", [](Scene& s) { return reshape(slice(s.random_input({400}), 0, 3, 384), {3, 128}); });
  add("transposed", [](Scene& s) { return permute(s.random_input({96, 5}), {1, 0}); });
}

Tensor random_positions(Scene& scene, int64_t tokens, int32_t limit) {
  std::vector<int32_t> positions(tokens);
  for (int32_t& position : positions) position = scene.random.below(limit);
  return scene.input({tokens}, std::move(positions));
}

void add_rope_cases(Cases& cases) {
  for (const int32_t limit : {1, 2048, 1 << 20}) {
    cases.add("rope_table", fmt::format("positions below {}", limit),
              [=](Scene& s) { s.expect(rope_table(random_positions(s, 37, limit), rope_frequencies(s, 40), 1.25f)); });
  }
  cases.add("rope_table", "strided", [](Scene& s) {
    const Tensor positions = reshape(slice(reshape(random_positions(s, 18, 4096), {9, 2}), 1, 1, 1), {9});
    s.expect(rope_table(positions, slice(rope_frequencies(s, 32), 0, 3, 16)));
  });

  for (const RopePairs mode : {RopePairs::adjacent, RopePairs::split_halves}) {
    const auto add = [&](std::string_view details, int64_t pairs, const std::function<Tensor(Scene&)>& input) {
      const char* mode_name = mode == RopePairs::adjacent ? "adjacent" : "halves";
      cases.add("rope", fmt::format("{} {} pairs={}", mode_name, details, pairs), [=](Scene& s) {
        const Tensor x = input(s);
        s.expect(rope(x, rope_table(random_positions(s, x.shape()[0], 4096), rope_frequencies(s, pairs)), mode));
      });
    };
    for (const auto& sizes :
         {std::pair<Shape, int>{{1, 32, 128}, 64}, {{33, 3, 64}, 32}, {{5, 2, 80}, 10}, {{2, 1, 7}, 3}}) {
      add(format_as(sizes.first), sizes.second, [=](Scene& s) { return s.random_input(sizes.first); });
    }
    add("sliced", 32, [](Scene& s) { return slice(s.random_input({6, 7, 64}), 1, 2, 3); });
    add("permuted", 8, [](Scene& s) { return permute(s.random_input({16, 3, 5}), {2, 1, 0}); });
  }
}

}  // namespace

void add_portable_cases(Cases& cases) {
  // First, since every case's guards are filled by a copy.
  cases.add("copy", "of special values",
            [](Scene& s) { s.expect(s.input<float>({5}, {HUGE_VALF, -HUGE_VALF, NAN, 3e38f, 0})); });
  for (const MapOp& op : map_ops()) add_map_cases(cases, op);
  cases.add("scale", "by -2.5", [](Scene& s) { s.expect(s.random_input({3, 100}) * -2.5f); });
  for (const RowOp& op : row_ops()) add_row_cases(cases, op);
  cases.add("rms_norm", "epsilon 0.5", [](Scene& s) { s.expect(rms_norm(s.random_input({3, 100}), 0.5f)); });
  cases.add("layer_norm", "epsilon 0.5", [](Scene& s) { s.expect(layer_norm(s.random_input({3, 100}), 0.5f)); });
  add_rope_cases(cases);
}

}  // namespace skerry::check
