// Every registered map and row op, and the index ops, whose shapes are their own.
#include <cmath>

#include "check/cases/inputs.h"

namespace skerry::check {
namespace {

void add_map_cases(Cases& cases, const MapOp& op) {
  const auto add = [&](std::string_view details, const std::function<Tensor(Scene&, int)>& input) {
    cases.add(op_name(op), details, [=](Scene& s) { s.expect(map_inputs(op, [&](int i) { return input(s, i); })); });
  };
  for (const Shape& shape : {Shape{}, {7}, {1, 4096}, {3, 1000}, {2, 3, 5, 33}, {33, 1031}}) {
    add(format_as(shape), [=](Scene& s, int) { return s.random_input(shape, 6); });
  }
  for (const float magnitude : {1e-12f, 100.0f, 1e5f}) {
    add(fmt::format("up to {}", magnitude), [=](Scene& s, int) { return s.random_input({5, 67}, magnitude); });
  }
  add("of variables", [](Scene& s, int) { return s.random_variable({9, 64}, -6, 6); });
  add("transposed", [](Scene& s, int) { return permute(s.random_input({37, 70}, 6), {1, 0}); });
  add("reversed axes", [](Scene& s, int) { return permute(s.random_input({67, 3, 41}, 6), {2, 1, 0}); });
  add("permuted", [](Scene& s, int) { return permute(s.random_input({2, 5, 3, 32}, 6), {2, 0, 1, 3}); });
  add("sliced columns", [](Scene& s, int i) { return slice(s.random_input({11, 200}, 6), 1, 1 + 2 * i, 64); });
  add("unaligned", [](Scene& s, int i) { return slice(s.random_input({300}, 6), 0, 1 + i, 256); });
  add("every third", [](Scene& s, int) { return slice(s.random_input({4, 50, 3}, 6), 2, 1, 1); });
  add("empty", [](Scene& s, int) { return s.random_input({3, 0, 5}); });
  // Each input has an axis of its own, so that they meet in every combination.
  cases.add(op_name(op), "of special values", [=](Scene& s) {
    std::vector<float> values{1, -1, 0.5f, -0.5f, 2.5f, -3, 1e-20f, 1e30f, -1e30f};
    values.insert(values.end(), special_values().begin(), special_values().end());
    const auto along_axis = [&](int i) {
      Shape shape{1, 1, 1, 1};
      shape[-1 - i % portable::kMaxRank] = std::ssize(values);
      return s.input(shape, values);
    };
    s.expect(map_inputs(op, along_axis), "out", Zeros::same_sign);
  });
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
    cases.add(op_name(op), details, [=](Scene& s) { s.expect(map_row_inputs(op, [&](int) { return input(s); })); });
  };
  for (const Shape& shape : {Shape{1},
                             {3, 7},
                             {1, 576},
                             {2, 1025},
                             {1, 4096},
                             {5, 3, 128},
                             {300, 100},
                             {2, 28672},
                             {70000, 2},
                             {3, 40001},
                             {1, 131072},
                             {2, 131073}}) {
    add(format_as(shape), [=](Scene& s) { return s.random_input(shape, 3); });
  }
  for (const float magnitude : {0.0f, 1e-3f, 1e5f}) {
    add(fmt::format("up to {}", magnitude), [=](Scene& s) { return s.random_input({4, 768}, magnitude); });
  }
  add("far from zero", [](Scene& s) { return s.input({4, 768}, s.random.uniform(4 * 768, 999, 1001)); });
  add("unaligned", [](Scene& s) { return reshape(slice(s.random_input({400}), 0, 3, 384), {3, 128}); });
  add("transposed", [](Scene& s) { return permute(s.random_input({96, 5}), {1, 0}); });
  add("of no columns", [](Scene& s) { return s.random_input({3, 0}); });
  OpCases{cases, op_name(op)}.add("[9, 37]", [=](Inputs& in) {
    return map_row_inputs(op, [&](int) { return in.values({in.batch(9), 37}, -3, 3); });
  });
}

// Query i sees the keys before i, so the first row is wholly masked.
Tensor distance_mask(Scene& scene, int64_t queries, int64_t keys) {
  std::vector<float> mask;
  for (int64_t query = 0; query < queries; ++query) {
    for (int64_t key = 0; key < keys; ++key) mask.push_back(key < query ? key - query : -HUGE_VALF);
  }
  return scene.input({queries, keys}, std::move(mask));
}

void add_named_row_cases(Cases& cases) {
  const OpCases softmaxes{cases, "softmax"};
  for (const int64_t heads : {1, 8, 12}) {
    for (const bool sinks : {false, true}) {
      softmaxes.add(fmt::format("masked with ALiBi, heads={}{}", heads, sinks ? " and sinks" : ""), [=](Inputs& in) {
        const Tensor x = in.values({in.batch(2), heads, 20, 19}, -9, 9), mask = distance_mask(in.scene, 20, 19);
        return softmax(x, {0.25f, mask, 8, sinks ? in.values({heads}, -3, 3) : Tensor()});
      });
    }
  }
  softmaxes.add("masked, of long rows", [](Inputs& in) {
    return softmax(in.values({in.batch(2), 33000}, -9, 9), {.mask = in.values({33000})});
  });
  softmaxes.add("masked, of a very long row", [](Inputs& in) {
    return softmax(in.values({in.batch(1), 140000}, -9, 9), {.mask = in.values({140000})});
  });
  softmaxes.add_plain("of a very long row that rises from minus infinity", [](Inputs& in) {
    Graph& graph = in.scene.graph();
    return softmax(concat(fill(graph, {70000}, -HUGE_VALF), arange(graph, 70000, -64, 0x1p-9f), 0));
  });
  softmaxes.add_plain("of rows too long for the caches", [](Inputs& in) { return softmax(in.values({2, 1048577})); });
  softmaxes.add_plain("with ALiBi and no heads", [](Inputs& in) {
    return softmax(in.values({0, 3, 4}), {.mask = distance_mask(in.scene, 3, 4), .max_bias = 8});
  });
  softmaxes.add_plain("with a mask for each row",
                      [](Inputs& in) { return softmax(in.values({5, 200}, -9, 9), {.mask = in.values({5, 1})}); });
  softmaxes.add("scaled", [](Inputs& in) { return softmax(in.values({in.batch(5), 70}), {.scale = -30}); });
  softmaxes.add_plain("of minus infinities",
                      [](Inputs& in) { return softmax(fill(in.scene.graph(), {2, 70}, -HUGE_VALF)); });
  for (const Shape& shape : {Shape{1}, {2, 3, 7}, {3, 256}, {3, 257}, {140, 1000}, {2, 8192}, {2, 20001}, {2, 40001}}) {
    OpCases{cases, "cumsum"}.add(format_as(shape), [=](Inputs& in) { return cumsum(in.values(in.batched(shape))); });
    OpCases{cases, "mean"}.add(format_as(shape), [=](Inputs& in) { return mean(in.values(in.batched(shape))); });
  }
  for (const int64_t groups : {1, 3, 6}) {
    OpCases{cases, "group_norm"}.add(fmt::format("groups={}", groups), [=](Inputs& in) {
      return group_norm(in.values({in.batch(2), 6, 5, 7}), groups, 1e-5f);
    });
  }
}

void add_sequence_cases(Cases& cases) {
  for (const float value : {2.5f, -0.0f, -HUGE_VALF, NAN}) {
    cases.add("fill", fmt::format("with {}", value),
              [=](Scene& s) { s.expect(fill(s.graph(), {3, 70}, value), "out", Zeros::same_sign); });
  }
  for (const int64_t count : {5000, 1, 0}) {
    cases.add("arange", fmt::format("of {}", count),
              [=](Scene& s) { s.expect(arange(s.graph(), count, 7.5f, -0.1f)); });
  }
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
  for (const bool interleaved : {false, true}) {
    OpCases{cases, "rope_table"}.add(interleaved ? "interleaved sections" : "sections", [=](Inputs& in) {
      return sectioned_rope_table(in.indices({3, in.batch(9)}, 0, 4096), in.values({16}, 0, 1),
                                  {{6, 5, 5}, interleaved}, 1.25f);
    });
  }
  OpCases{cases, "rope_table"}.add("vision", [](Inputs& in) {
    return vision_rope_table(in.indices({2, in.batch(9)}, 0, 64), in.values({10}, 0, 1));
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
    OpCases{cases, "rope"}.add(
        mode == RopePairs::adjacent ? "adjacent by any table" : "halves by any table",
        [=](Inputs& in) { return rope(in.values({in.batch(5), 3, 24}), in.values({in.batch(5), 10, 2}), mode); });
  }
}

}  // namespace

void add_portable_cases(Cases& cases) {
  // First, since every case's guards are filled by a copy.
  cases.add("copy", "of extremes",
            [](Scene& s) { s.expect(s.input<float>({5}, {HUGE_VALF, -HUGE_VALF, NAN, 3e38f, 0})); });
  for (const MapOp& op : map_ops()) add_map_cases(cases, op);
  cases.add("scale", "by -2.5", [](Scene& s) { s.expect(s.random_input({3, 100}) * -2.5f); });
  for (const RowOp& op : row_ops()) add_row_cases(cases, op);
  cases.add("rms_norm", "epsilon 0.5", [](Scene& s) { s.expect(rms_norm(s.random_input({3, 100}), 0.5f)); });
  cases.add("layer_norm", "epsilon 0.5", [](Scene& s) { s.expect(layer_norm(s.random_input({3, 100}), 0.5f)); });
  cases.add("select", "by a comparison", [](Scene& s) {
    const Tensor a = s.random_input({3, 100}), b = s.random_input({100});
    s.expect(select(less(a, b), a, b));
  });
  add_named_row_cases(cases);
  add_sequence_cases(cases);
  add_rope_cases(cases);
}

}  // namespace skerry::check
