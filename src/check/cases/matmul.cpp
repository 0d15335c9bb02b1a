// Sizes lie on both sides of the usual tile sizes and dispatch thresholds. Their cross product is kept sparse.
#include <algorithm>
#include <array>

#include "base/math.h"
#include "check/cases/spoilt.h"

namespace skerry::check {
namespace {

constexpr std::array<int64_t, 20> kTokens{1, 2, 3, 4, 5, 8, 9, 15, 16, 17, 32, 33, 63, 64, 65, 81, 128, 129, 300, 512};

// Activations that have broken kernels elsewhere.
enum class Values { even, outlier, large_run, tiny, zero_rows, mixed_rows, one_group };
constexpr std::array kValueNames{"", " one=1e5", " run=32x4000", " tiny", " zero-rows", " mixed-rows", " one-group"};

struct Weights {
  Type type;
  int64_t rows;
};

struct Layout {
  std::vector<Weights> parts;
  int64_t columns, tokens;  // columns are rounded up to whole blocks
  Values values = Values::even;
  bool norm = false, bias = false, residual = false;
  std::optional<MapOp> gate;
  std::optional<float> special;  // in the first token
};

void shape_row(std::span<float> row, int64_t token, Values values, Random& random) {
  const int64_t run = std::min<int64_t>(32, std::ssize(row));
  const std::span<float> group = row.subspan(random.below(std::ssize(row) / run) * run, run);
  const auto scale = [&](float factor) {
    std::ranges::transform(row, row.begin(), [=](float x) { return x * factor; });
  };
  switch (values) {
    case Values::even:
      return;
    case Values::outlier:
      if (token % 2 == 0) group[random.below(run)] = token % 4 == 0 ? 1e5f : -1e5f;
      return;
    case Values::large_run:
      std::ranges::fill(group, 4000.0f);
      return;
    case Values::tiny:
      return scale(1e-12f);
    case Values::zero_rows:
      return scale(token % 2 == 0 ? 0 : 1);
    case Values::mixed_rows:
      return scale(std::array{1e-7f, 3e4f, 1.0f}[token % 3]);
    case Values::one_group:
      scale(0);
      std::ranges::copy(random.uniform(run, -4, 4), group.begin());
      return;
  }
}

void build(const Layout& layout, Scene& scene) {
  const int64_t tokens = layout.tokens, columns = layout.columns;
  std::vector<float> values = scene.random.uniform(tokens * columns, -4, 4);
  for (int64_t token = 0; token < tokens; ++token) {
    shape_row(std::span(values).subspan(token * columns, columns), token, layout.values, scene.random);
  }
  if (layout.special) values[scene.random.below(columns)] = *layout.special;
  Tensor x = scene.input({tokens, columns}, std::move(values));
  if (layout.norm) x = rms_norm(x, 0.25f) * scene.random_variable({columns}, -3, 3);

  std::vector<Tensor> products;
  for (const auto& [type, rows] : layout.parts) {
    Tensor y = matmul(x, scene.random_weights(type, {rows, columns}));
    if (layout.bias) y = y + scene.random_variable({rows}, -2, 2);
    if (layout.residual) y = scene.random_input({tokens, rows}, 4) + y;
    products.push_back(y);
  }
  if (layout.gate) {
    products = {input_count(*layout.gate) == 2 ? map(*layout.gate, products)
                                               : map(*layout.gate, {products[0]}) * products[1]};
  }
  if (layout.special) return expect_contained(scene, products[0], 0, 1);
  for (size_t i = 0; i < products.size(); ++i) scene.expect(products[i], fmt::format("part {}", i));
}

void add(Cases& cases, Layout layout) {
  std::string parts;
  for (const auto& [type, rows] : layout.parts) {
    layout.columns = round_up(layout.columns, info(type).block_weights);
    parts += fmt::format("{}{}x{}", parts.empty() ? "" : "+", type, rows);
  }
  std::string details =
      fmt::format("{} columns={} tokens={}{}{}{}{}{}", parts, layout.columns, layout.tokens, layout.norm ? " norm" : "",
                  layout.bias ? " bias" : "", layout.gate ? fmt::format(" {}", op_name(*layout.gate)) : "",
                  layout.residual ? " residual" : "", kValueNames[static_cast<size_t>(layout.values)]);
  if (layout.special) details += fmt::format(" special {}", *layout.special);
  cases.add("matmul", details, [=](Scene& scene) { build(layout, scene); });
}

// `turn` differs between formats, so that together they meet more pairs of sizes.
void add_sizes(Cases& cases, Type type, size_t turn) {
  constexpr std::array kRows{1, 15, 17, 250, 257};
  constexpr std::array kColumns{1, 96, 576, 7, 100, 1280, 2304};
  for (size_t i = 0; i < kTokens.size(); ++i) {
    add(cases, {{{type, kRows[(i + turn) % kRows.size()]}}, kColumns[(i + turn) % kColumns.size()], kTokens[i]});
  }
  for (const int64_t columns : {32, 96, 576, 4096})
    add(cases, {{{type, columns == 32 ? 16 : 48 + columns % 5}}, columns, 1});
  // More tiles of 16 rows than a GPU has multiprocessors.
  for (const int64_t tokens : {1, 7, 40}) add(cases, {{{type, 2200 + tokens}}, 512, tokens});
  add(cases, {{{type, 2311}}, 256, 130});
  for (const int64_t columns : {14336, 28672}) {
    add(cases, {{{type, 17}}, columns, 1});
    add(cases, {{{type, 33}}, columns, kTokens[1 + (turn + columns / 14336 * 5) % 13]});
  }
}

void add_values(Cases& cases, Type type, size_t turn) {
  for (const int64_t tokens : {1, 8, 63, 64, 512}) add(cases, {{{type, 33}}, 512, tokens, Values::outlier});
  for (const Values values :
       {Values::large_run, Values::tiny, Values::zero_rows, Values::mixed_rows, Values::one_group}) {
    for (const int64_t tokens : {1 + turn % 8, size_t{70}}) add(cases, {{{type, 40}}, 768, tokens, values});
  }
  for (const int64_t tokens : {1, 5, 70}) {
    for (const bool norm : {false, true}) {
      add(cases, {.parts = {{type, 17}},
                  .columns = 256,
                  .tokens = tokens,
                  .norm = norm,
                  .special = special_value(turn + norm)});
    }
    ++turn;
  }
  add(cases, {{{type, 17}}, 256, 0});
}

void add_fusions(Cases& cases, Type type, Type second, Type third, size_t turn) {
  const std::vector<Layout> fusions{
      {{{type, 250}}, 576, 0, Values::even, true},
      {.parts = {{type, 17}}, .columns = 96, .bias = true},
      {.parts = {{type, 257}}, .columns = 1280, .residual = true},
      {.parts = {{type, 100}}, .columns = 576, .norm = true, .bias = true, .residual = true},
      {.parts = {{type, 15}, {second, 130}}, .columns = 256},
      {.parts = {{type, 192}, {type, 64}, {type, 64}}, .columns = 576, .norm = true},
      {.parts = {{type, 129}, {second, 17}, {third, 40}}, .columns = 512, .norm = true, .bias = true},
      {.parts = {{type, 250}, {type, 250}}, .columns = 576, .norm = true, .gate = portable::Silu{}},
      {.parts = {{type, 17}, {type, 17}}, .columns = 100, .bias = true, .gate = portable::GegluTanh{}},
  };
  for (Layout layout : fusions) {
    ++turn;
    for (const int64_t tokens : {int64_t{1}, kTokens[1 + turn % 5], kTokens[6 + turn % 11]}) {
      layout.tokens = tokens;
      add(cases, layout);
    }
  }
  for (const int64_t tokens : {1, 20}) {
    add(cases, {.parts = {{type, 40}}, .columns = 512, .tokens = tokens, .values = Values::outlier, .norm = true});
    add(cases, {.parts = {{type, 40}}, .columns = 512, .tokens = tokens, .values = Values::zero_rows, .norm = true});
    add(cases, {{{type, 40}, {type, 40}}, 512, tokens, Values::outlier, false, false, false, portable::Silu{}});
  }
  add(cases, {.parts = {{type, 2230}, {type, 2230}},
              .columns = 256,
              .tokens = kTokens[turn % 9],
              .norm = true,
              .gate = portable::Swiglu{}});
  // So wide that several of a GPU's blocks share each row.
  const int64_t tokens = 9 + turn % 8;
  add(cases,
      {.parts = {{type, 36}, {type, 36}}, .columns = 5376, .tokens = tokens, .norm = true, .gate = portable::Swiglu{}});
  if (type == Type::Q4_K)
    add(cases, {.parts = {{type, 2600}}, .columns = 12288, .tokens = 15, .bias = true, .residual = true});
}

// What a gate hands to the next matmul may be far beyond f16's range.
void add_chains(Cases& cases, Type type) {
  for (const int64_t tokens : {1, 4, 70}) {
    cases.add("matmul", fmt::format("{} tokens={} large gate into a matmul", type, tokens), [=](Scene& s) {
      const Tensor x = s.random_input({tokens, 256}, 3000);
      const auto project = [&](const Tensor& in) { return matmul(in, s.random_weights(type, {256, 256})); };
      const Tensor gate = silu(project(x));
      s.expect(x + project(gate * project(x)));
    });
  }
}

}  // namespace

void add_matmul_cases(Cases& cases) {
  const std::vector<Type> formats = weight_formats();
  for (size_t i = 0; i < formats.size(); ++i) {
    add_sizes(cases, formats[i], i);
    add_values(cases, formats[i], i);
    add_fusions(cases, formats[i], formats[(i + 1) % formats.size()], formats[(i + 4) % formats.size()], i);
    add_chains(cases, formats[i]);
  }
  // An output matrix, and the mix of formats in the commonest files.
  for (const int64_t tokens : {1, 9}) add(cases, {{{Type::Q6_K, 40003}}, 256, tokens, Values::even, true});
  for (const int64_t tokens : {1, 2, 8, 16, 64, 129}) {
    add(cases, {{{Type::Q4_K, 512}, {Type::Q4_K, 128}, {Type::Q6_K, 128}}, 2048, tokens, Values::even, true});
  }
  // Where every block of a GPU has rows, pairs of them share the work on the activations.
  for (const int64_t tokens : {3, 4, 7, 11}) {
    add(cases, {{{Type::Q8_0, 2124}}, 288, tokens, Values::mixed_rows, true});
    add(cases, {{{Type::Q4_K, 1600}, {Type::Q4_K, 400}, {Type::Q6_K, 400}}, 5376, tokens, Values::outlier, true});
  }
  // Few tiles are cut into chunks from a length on.
  for (const int64_t tokens : {1, 5}) {
    for (const int64_t columns : {1408, 1536, 2816})
      add(cases, {{{Type::F32, 128}}, columns, tokens, Values::even, true});
  }
  // The first of these leaves some pairs idle.
  for (const int64_t tokens : {4, 8}) {
    cases.add("matmul", fmt::format("tokens={} long rows into short ones", tokens), [=](Scene& s) {
      const Tensor narrow = matmul(s.random_input({tokens, 14336}), s.random_weights(Type::Q4_0, {512, 14336}));
      s.expect(matmul(narrow, s.random_weights(Type::Q4_0, {2112, 512})));
    });
  }
  // A GPU's blocks convert up to eight rows each, if those are short and hold whole vectors.
  for (const int64_t tokens : {132, 133, 265, 529, 1056, 1057}) {
    for (const int64_t columns : {510, 512, 2080})
      add(cases, {{{Type::F16, 18}}, columns, tokens, Values::mixed_rows, true});
  }
  for (const int64_t tokens : {1, 33}) {
    cases.add("matmul", fmt::format("q8_0 tokens={} unaligned views", tokens), [=](Scene& s) {
      const auto unaligned = [&](const Shape& shape) {
        return reshape(slice(s.random_input({shape.elements() + 1}), 0, 1, shape.elements()), shape);
      };
      const Tensor x = unaligned({tokens, 256}), bias = unaligned({64}), residual = unaligned({tokens, 64});
      s.expect(matmul(x, s.random_weights(Type::Q8_0, {64, 256})) + bias + residual);
    });
  }
}

}  // namespace skerry::check
