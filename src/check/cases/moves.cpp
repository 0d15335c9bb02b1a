// The ops that must be exact: moves, casts and sorts.
#include <array>
#include <cmath>

#include "check/cases/inputs.h"

namespace skerry::check {
namespace {

using Move = std::function<Tensor(const Tensor&)>;

Tensor any_integers(Inputs& in, const Shape& shape) { return in.indices(shape, INT32_MIN, INT32_MAX); }

void add_move(Cases& cases, std::string_view op, const Shape& shape, std::string_view how, const Move& move) {
  const OpCases of{cases, op, Zeros::same_sign};
  of.add(fmt::format("{} {}", shape, how), [=](Inputs& in) { return move(in.values(in.batched(shape))); });
  of.add_plain(fmt::format("{} {}, i32", shape, how), [=](Inputs& in) { return move(any_integers(in, shape)); });
}

void add_shifting_cases(Cases& cases) {
  const std::pair<Shape, Shape> rolls[] = {{{7}, {3}},
                                           {{3, 5000}, {-1, 1234}},
                                           {{2, 3, 5, 33}, {1, -7, 5, -100}},
                                           {{9, 1}, {INT64_MIN, INT64_MAX}},
                                           {{4, 64}, {0}}};
  for (const auto& [shape, by] : rolls) {
    add_move(cases, "roll", shape, fmt::format("by {}", by),
             [shifts = by](const Tensor& x) { return roll(x, shifts); });
  }
  const std::array<Shape, 3> pads[] = {{{{2, 5}, {3}, {4}}},
                                       {{{2, 3, 4, 9}, {1, 0, 2}, {2, 3, 1}}},
                                       {{{3, 3}, {20}, {31}}},
                                       {{{2, 1, 1}, {2, 3}, {1, 40}}},
                                       {{{2, 4500}, {700}, {0}}}};
  for (const auto& named :
       {std::pair{Padding::zero, "zero"}, {Padding::reflect, "reflect"}, {Padding::circular, "circular"}}) {
    for (const auto& p : pads) {
      add_move(cases, "pad", p[0], fmt::format("{} {} and {}", named.second, p[1], p[2]),
               [=](const Tensor& x) { return pad(x, p[1], p[2], named.first); });
    }
  }
  add_move(cases, "pad", {3, 4}, "the first axis", [](const Tensor& x) { return pad(x, {2, 0}, {1, 1}); });
  for (const auto& r : {std::pair<Shape, Shape>{{5}, {3}}, {{2, 3, 1, 7}, {2, 1, 3, 40}}, {{6, 1}, {300}}}) {
    add_move(cases, "repeat", r.first, fmt::format("times {}", r.second),
             [=](const Tensor& x) { return repeat(x, r.second); });
  }
}

void add_matrix_cases(Cases& cases) {
  for (const auto& named : {std::pair{Triangle::lower, "lower"},
                            {Triangle::strictly_lower, "strictly lower"},
                            {Triangle::upper, "upper"},
                            {Triangle::strictly_upper, "strictly upper"}}) {
    for (const Shape& shape : {Shape{1, 1}, {2, 3, 8, 8}, {5, 70}, {70, 5}}) {
      add_move(cases, "tri", shape, named.second, [=](const Tensor& x) { return tri(x, named.first); });
    }
  }
  for (const Shape& shape : {Shape{1}, {67}, {2, 3, 5}}) add_move(cases, "diag", shape, "onto diagonals", diag);

  const OpCases concats{cases, "concat", Zeros::same_sign};
  for (const int axis : {0, 1, 2, -1}) {
    concats.add(fmt::format("along {}", axis), [=](Inputs& in) {
      Shape first{2, 3, 5, 33}, second = first;
      first[axis] = in.batch(7);
      return concat(in.values(first), in.values(second), axis);
    });
  }
  concats.add("long rows", [](Inputs& in) { return concat(in.values({3, 2500}), in.values({3, in.batch(1701)}), 1); });
  concats.add("i32",
              [](Inputs& in) { return concat(any_integers(in, {in.batch(5)}), any_integers(in, {in.batch(9)}), 0); });
}

// Indices repeat, and some lie outside.
void add_indexed_cases(Cases& cases) {
  const OpCases takes{cases, "take", Zeros::same_sign}, scatters{cases, "set_rows", Zeros::same_sign};
  takes.add("from rows",
            [](Inputs& in) { return take(in.values({2, 3, in.batch(40)}), in.indices({2, 3, 70}, -3, 43)); });
  takes.add("i32", [](Inputs& in) { return take(any_integers(in, {9}), in.indices({in.batch(20)}, 0, 9)); });
  const OpCases masks{cases, "keep_bits", Zeros::same_sign};
  masks.add("mixed words", [](Inputs& in) {
    const int64_t rows = in.batch(3);
    return keep_bits(in.values({rows, 1001}), any_integers(in, {rows, 32}));
  });
  masks.add_plain("whole words",
                  [](Inputs& in) { return keep_bits(in.values({2, 5001}), in.indices({2, 157}, -1, 1)); });
  for (const Shape& s : {Shape{1, 1, 1}, {20, 7, 33}, {10, 50, 4}, {3000, 5000, 2}}) {
    scatters.add(fmt::format("{} into [{}, {}]", s[1], s[0], s[2]), [=](Inputs& in) {
      const int64_t count = in.batch(s[1]);
      return set_rows(in.values({s[0], s[2]}), in.indices({count}, -1, s[0] + 1), in.values({count, s[2]}));
    });
  }
  scatters.add("i32", [](Inputs& in) {
    return set_rows(any_integers(in, {in.batch(9), 3}), in.indices({4}, 0, 9), any_integers(in, {4, 3}));
  });
}

// A 16-bit result is judged once it is widened again, which loses nothing.
void add_cast_cases(Cases& cases) {
  const OpCases of{cases, "cast", Zeros::same_sign};
  const auto readable = [](const Tensor& x) { return x.type() == Type::I32 ? x : cast(x, Type::F32); };
  constexpr Type kTypes[] = {Type::F16, Type::BF16, Type::F32, Type::I32};
  for (const Type from : kTypes) {
    for (const Type to : kTypes) {
      of.add(fmt::format("{} to {}", from, to), [=](Inputs& in) {
        const Shape shape{in.batch(3), 1031};
        std::vector<float> values = in.scene.random.uniform(shape.elements(), -1, 1);
        for (float& value : values) value = std::ldexp(value, in.scene.random.below(64) - 28);
        const Tensor x = from == Type::I32 ? any_integers(in, shape) : cast(in.given(shape, values), from);
        return readable(cast(x, to));
      });
    }
    of.add_plain(fmt::format("{} transposed", from), [=](Inputs& in) {
      return readable(dense(permute(cast(in.values({37, 70}, -99, 99), from), {1, 0})));
    });
    of.add_plain(fmt::format("{} at its limits and ties", from), [=](Inputs& in) {
      const std::vector<float> edges{65504,    65519.996f, 65520,   2049,     2051,           257,    259, 0x1p-25f,
                                     0x3p-25f, -0.9f,      0x1p31f, -0x1p31f, 0x1.fffffep30f, 3.4e38f};
      return readable(cast(in.given({std::ssize(edges)}, edges), from));
    });
  }
  of.add_plain("transposed, and larger than a cache",
               [](Inputs& in) { return dense(permute(in.values({2064, 1021}), {1, 0})); });
}

Tensor with_ties(Inputs& in, const Shape& shape) {
  std::vector<float> values = in.scene.random.uniform(shape.elements(), -1, 1);
  for (float& value : values) value = std::round(value * shape[-1] / 4);
  return in.given(shape, std::move(values));
}

void add_sort_cases(Cases& cases) {
  const OpCases sorts{cases, "argsort"}, tops{cases, "top_k"}, maxima{cases, "argmax"};
  for (const Shape& shape : {Shape{1}, {2, 3, 7}, {5, 256}, {5, 257}, {2, 4096}, {2, 4097}, {2, 20000}}) {
    for (const Order order : {Order::ascending, Order::descending}) {
      sorts.add(fmt::format("{} {}", shape, order == Order::ascending ? "ascending" : "descending"),
                [=](Inputs& in) { return argsort(with_ties(in, in.batched(shape)), order); });
    }
    maxima.add(format_as(shape), [=](Inputs& in) { return argmax(with_ties(in, {in.batch(3), shape[-1]})); });
  }
  sorts.add("i32", [](Inputs& in) { return argsort(any_integers(in, {3, in.batch(300)}), Order::descending); });
  sorts.add_plain("[501, 2048] descending",
                  [](Inputs& in) { return argsort(in.values({501, 2048}), Order::descending); });
  for (const auto& t : {std::pair{8, 128}, {2, 2}, {40, 50000}, {64, 20483}, {65, 300}, {3, 4096}, {5000, 13000}}) {
    tops.add(fmt::format("{} of {}", t.first, t.second),
             [=](Inputs& in) { return top_k(with_ties(in, {2, t.second}), in.batch(t.first)); });
  }
  tops.add_plain("64 of 1100000, in three rounds", [](Inputs& in) { return top_k(in.values({1100000}), 64); });
  for (const int64_t wanted : {1, 4096, 4097}) {
    tops.add_plain(fmt::format("{} of 140000", wanted),
                   [=](Inputs& in) { return top_k(with_ties(in, {2, 140000}), wanted); });
  }
  for (const auto& t : {std::pair{3, 600}, {8, 1030}, {8, 4096}, {33, 2000}, {64, 8192}}) {
    tops.add_plain(fmt::format("{} of {}, in many rows without ties", t.first, t.second),
                   [=](Inputs& in) { return top_k(in.values({135, t.second}), t.first); });
  }
  tops.add_plain("of many rows", [](Inputs& in) { return top_k(with_ties(in, {300, 1030}), 8); });
  tops.add_plain("of a rising row", [](Inputs& in) { return top_k(arange(in.scene.graph(), 9000), 10); });
  tops.add_plain("of equal values", [](Inputs& in) { return top_k(fill(in.scene.graph(), {9000}, -HUGE_VALF), 10); });
}

}  // namespace

void add_move_cases(Cases& cases) {
  for (const auto add : {add_shifting_cases, add_matrix_cases, add_indexed_cases, add_cast_cases, add_sort_cases})
    add(cases);
}

}  // namespace skerry::check
