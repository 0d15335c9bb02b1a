// Expert matmuls, routing, and whole mixture layers. The matrices are small, so that many tokens stay cheap.
#include <algorithm>
#include <array>
#include <cmath>

#include "base/math.h"
#include "check/cases/spoilt.h"

namespace skerry::check {
namespace {

constexpr std::array<int64_t, 8> kTokens{1, 2, 8, 9, 16, 64, 300, 2048};

enum class Choices { distinct, few_experts, one_expert, repeated, outside, none };
constexpr std::array kChoiceNames{"", " unused-experts", " one-expert", " repeated", " outside", " all-outside"};

struct Mixture {
  int64_t experts, used;
};

struct Layout {
  Type type;
  Mixture mixture;
  int64_t rows, columns, tokens;  // columns are rounded up to whole blocks
  Choices choices = Choices::distinct;
  bool row_per_choice = false, norm = false, bias = false, mix = false, residual = false, outlier = false;
  std::optional<MapOp> gate;
  std::optional<float> special;  // in the first token
};

std::vector<int32_t> draw_choices(const Layout& layout, Random& random) {
  const auto [experts, used] = layout.mixture;
  const std::array<int32_t, 4> outside{-1, static_cast<int32_t>(experts), INT32_MAX, INT32_MIN};
  std::vector<int32_t> all;
  for (int64_t token = 0; token < layout.tokens; ++token) {
    std::vector<int32_t> own = random.permutation(layout.choices == Choices::few_experts ? used + 1 : experts);
    own.resize(used);
    if (layout.choices == Choices::few_experts) {
      for (int32_t& choice : own) choice = static_cast<int32_t>(choice * (experts - 1) / used);
    }
    if (layout.choices == Choices::one_expert) std::ranges::fill(own, experts - 2);
    if (layout.choices == Choices::repeated) own.back() = own.front();
    if (layout.choices == Choices::outside) own[random.below(used)] = outside[random.below(outside.size())];
    if (layout.choices == Choices::none) std::ranges::fill(own, -1);
    all.insert(all.end(), own.begin(), own.end());
  }
  return all;
}

void build(const Layout& layout, Scene& scene) {
  const int64_t tokens = layout.tokens, rows = layout.rows, columns = layout.columns;
  const int64_t experts = layout.mixture.experts, used = layout.mixture.used;
  const Shape shape = layout.row_per_choice ? Shape{tokens, used, columns} : Shape{tokens, columns};
  std::vector<float> values = scene.random.uniform(shape.elements(), -4, 4);
  for (int64_t row = 0; layout.outlier && row < shape.rows(); row += 2) {
    values[row * columns + scene.random.below(columns)] = row % 4 == 0 ? 1e5f : -1e5f;
  }
  if (layout.special) values[scene.random.below(columns)] = *layout.special;
  Tensor x = scene.input(shape, std::move(values));
  if (layout.norm) x = rms_norm(x, 0.25f) * scene.random_variable({columns}, -3, 3);

  const Tensor choices = scene.input({tokens, used}, draw_choices(layout, scene.random));
  const auto project = [&] {
    const Tensor y = expert_matmul(x, scene.random_weights(layout.type, {experts, rows, columns}), choices);
    return layout.bias ? add_expert_bias(y, scene.random_variable({experts, rows}, -2, 2), choices) : y;
  };
  Tensor y = project();
  if (layout.gate) y = map(*layout.gate, {y, project()});
  if (layout.mix) y = mix_experts(y, scene.random_input({tokens, used}));
  if (layout.residual) y = scene.random_input({tokens, rows}, 4) + y;
  layout.special ? expect_contained(scene, y, 0, 1) : scene.expect(y);

  // Choices are data, so a plan must serve others too.
  if (tokens > 16) return;
  scene.next_run();
  scene.set(choices, draw_choices(layout, scene.random));
}

void add(Cases& cases, Layout layout) {
  layout.columns = round_up(layout.columns, info(layout.type).block_weights);
  const auto flag = [](bool set, const char* name) { return set ? name : ""; };
  std::string details =
      fmt::format("{}x{} columns={} experts={}/{} tokens={}{}{}{}{}{}{}{}{}", layout.type, layout.rows, layout.columns,
                  layout.mixture.experts, layout.mixture.used, layout.tokens,
                  flag(layout.row_per_choice, " row-per-choice"), flag(layout.norm, " norm"),
                  flag(layout.bias, " bias"), layout.gate ? fmt::format(" {}", op_name(*layout.gate)) : "",
                  flag(layout.mix, " mix"), flag(layout.residual, " residual"), flag(layout.outlier, " one=1e5"),
                  kChoiceNames[static_cast<size_t>(layout.choices)]);
  if (layout.special) details += fmt::format(" special {}", *layout.special);
  cases.add("experts", details, [=](Scene& scene) { build(layout, scene); });
}

// The two steps of a layer come first, and then each other set of fusions.
constexpr size_t kFusionSets = 8;

Layout with_fusions(Layout layout, size_t set) {
  switch (set % kFusionSets) {
    case 0:
      layout.norm = true, layout.gate = portable::Swiglu{};
      break;
    case 1:
      layout.row_per_choice = layout.mix = layout.residual = true;
      break;
    case 2:
      layout.norm = layout.bias = true, layout.gate = portable::SwigluClamped{};
      break;
    case 3:
      layout.row_per_choice = layout.bias = layout.mix = true;
      break;
    case 4:
      layout.row_per_choice = true, layout.gate = portable::GegluTanh{};
      break;
    case 5:
      layout.norm = layout.bias = layout.mix = layout.residual = true;
      break;
    case 6:
      layout.row_per_choice = layout.bias = true;
      break;
    default:
      break;
  }
  return layout;
}

// `turn` differs between formats, so that together they meet more combinations.
void add_format(Cases& cases, Type type, size_t turn) {
  constexpr std::array kRows{48, 17, 1, 100, 130};
  constexpr std::array kColumns{704, 96, 2880, 100, 256, 32, 1280};
  constexpr std::array<Mixture, 3> kMixtures{{{8, 2}, {5, 3}, {32, 4}}};
  add(cases, {type, {8, 2}, 33, 256, 3});
  for (size_t i = 0; i < kTokens.size(); ++i) {
    const bool many = kTokens[i] > 64;
    const Layout layout{type, kMixtures[many ? 0 : (i + turn) % kMixtures.size()],
                        many ? 17 : kRows[(i + turn) % kRows.size()],
                        many ? 64 : kColumns[(i + 2 * turn) % kColumns.size()], kTokens[i]};
    add(cases, with_fusions(layout, i + turn));
  }
  for (const size_t set : {0, 1}) add(cases, with_fusions({type, {8, 4}, 40, set == 0 ? 2880 : 704, 1}, set));
}

void add_hard_inputs(Cases& cases, Type type, size_t turn) {
  for (const int64_t tokens : {1, 9, 300}) {
    for (const Choices choices :
         {Choices::few_experts, Choices::one_expert, Choices::repeated, Choices::outside, Choices::none}) {
      for (const size_t set : {2, 5}) add(cases, with_fusions({type, {16, 3}, 20, 96, tokens, choices}, set + turn));
    }
  }
  for (const int64_t tokens : {1, 8, 63, 64, 512}) {
    for (const size_t set : {0, 1, 7}) {
      add(cases,
          with_fusions({.type = type, .mixture = {4, 2}, .rows = 17, .columns = 256, .tokens = tokens, .outlier = true},
                       set));
    }
  }
  for (const int64_t tokens : {1, 5, 70}) {
    for (size_t set = 0; set < kFusionSets; ++set) {
      Layout layout = with_fusions({type, {4, 2}, 17, 256, tokens}, set);
      layout.special = special_value(set + turn);
      add(cases, layout);
    }
    ++turn;
  }
}

// A router's rounding must not change a choice. So a token's first columns hold marks that lie far apart, and each
// expert's logit is one of them.
constexpr float kMarkGap = 32;

Tensor marked_tokens(Scene& scene, int64_t tokens, int64_t width, int64_t experts) {
  std::vector<float> values = scene.random.uniform(tokens * width, -4, 4);
  for (int64_t token = 0; token < tokens; ++token) {
    const std::vector<int32_t> ranks = scene.random.permutation(experts);
    for (int64_t i = 0; i < experts; ++i) values[token * width + i] = kMarkGap * static_cast<float>(ranks[i]);
  }
  return scene.input({tokens, width}, std::move(values));
}

struct Layer {
  Type type, down_type;
  MapOp gate;
  bool extras = false;  // biases, scales, and a dense expert that every token uses
  int64_t inner = 32;
};

Tensor mixture_layer(Scene& scene, const Tensor& x, const Layer& layer, Mixture mixture) {
  const int64_t width = x.shape()[1], inner = round_up(layer.inner, info(layer.down_type).block_weights);
  const int64_t experts = mixture.experts;
  // The norm's weights undo the marks' size, so that every column is near 1.
  const float largest = kMarkGap * static_cast<float>(experts);
  const float root = largest * std::sqrt(static_cast<float>(experts) / static_cast<float>(3 * width));
  std::vector<float> gains = scene.random.uniform(width, root / 8, root / 4), router(experts * width);
  std::fill_n(gains.begin(), experts, root / largest);
  const std::vector<int32_t> columns = scene.random.permutation(experts);
  for (int64_t expert = 0; expert < experts; ++expert) router[expert * width + columns[expert]] = 16;

  const Tensor h = rms_norm(x, 1e-5f) * scene.variable(HostTensor::from(Type::F32, {width}, gains), Use::plain);
  const Tensor logits = matmul(h, scene.variable(HostTensor::from(Type::F32, {experts, width}, router), Use::matmul));
  const Routing routing =
      route(logits, mixture.used, layer.extras ? scene.random_variable({experts}, 0.5f, 2) : Tensor());
  const auto project = [&](const Tensor& in, Type type, int64_t rows) {
    const Tensor y = expert_matmul(in, scene.random_weights(type, {experts, rows, in.shape()[-1]}), routing.choices);
    return layer.extras ? add_expert_bias(y, scene.random_variable({experts, rows}, -1, 1), routing.choices) : y;
  };
  const Tensor gated = map(layer.gate, {project(h, layer.type, inner), project(h, layer.type, inner)});
  const Tensor mixed = x + mix_experts(project(gated, layer.down_type, width), routing.shares);
  if (!layer.extras) return mixed;
  const auto dense = [&](const Tensor& in, int64_t rows) {
    return matmul(in, scene.random_weights(Type::Q8_0, {rows, in.shape()[1]}));
  };
  return mixed + dense(swiglu(dense(h, 64), dense(h, 64)), width);
}

void add_layers(Cases& cases) {
  const Layer layers[] = {{Type::Q4_K, Type::Q5_0, portable::Swiglu{}},
                          {Type::MXFP4, Type::MXFP4, portable::SwigluClamped{}, true},
                          {Type::BF16, Type::Q6_K, portable::GegluTanh{}},
                          // Too wide for one block of a GPU to hold a token's activations.
                          {Type::Q4_0, Type::Q8_0, portable::SwigluClamped{}, true, 9056}};
  for (const Layer& layer : layers) {
    for (const Mixture mixture : {Mixture{8, 2}, Mixture{128, 8}}) {
      for (const int64_t tokens : {1, 2, 7, 8, 9, 13, 14, 32, 33, 70}) {
        if (tokens > 9 && tokens < 70 && !layer.extras) continue;
        if (layer.inner > 1000 && (mixture.experts == 128 || (tokens != 1 && tokens != 7))) continue;
        if (mixture.experts == 128 && tokens > 1 && layer.down_type == Type::Q6_K) continue;
        const std::string details =
            fmt::format("two layers {}+{} {} experts={}/{} tokens={}", layer.type, layer.down_type, op_name(layer.gate),
                        mixture.experts, mixture.used, tokens);
        cases.add("experts", details, [=](Scene& scene) {
          const Tensor first = mixture_layer(scene, marked_tokens(scene, tokens, 256, mixture.experts), layer, mixture);
          scene.expect(first, "layer 1");
          scene.expect(mixture_layer(scene, first, layer, mixture), "layer 2");
        });
      }
    }
  }
}

enum class Logits { even, ties, specials, all_equal, minus_infinity, wide };
constexpr std::array kLogitNames{"", " ties", " specials", " all-equal", " minus-infinity", " wide"};

float draw_logit(Logits kind, int64_t experts, Random& random) {
  const float plain = random.uniform(-4, 4);
  switch (kind) {
    case Logits::ties:
      return std::trunc(plain / 2 - 0.9f);  // mostly zeros, of both signs
    case Logits::specials:
      return random.below(experts) == 0 ? special_values()[random.below(std::ssize(special_values()))] : plain;
    case Logits::all_equal:
      return 3;
    case Logits::minus_infinity:
      return random.below(experts) == 0 ? plain : -INFINITY;
    case Logits::wide:
      return plain * 1e5f;
    default:
      return plain;
  }
}

void add_route(Cases& cases, Mixture mixture, int64_t tokens, Logits kind, bool scaled) {
  const std::string details = fmt::format("experts={}/{} tokens={}{}{}", mixture.experts, mixture.used, tokens,
                                          scaled ? " scales" : "", kLogitNames[static_cast<size_t>(kind)]);
  cases.add("route", details, [=](Scene& scene) {
    std::vector<float> logits(tokens * mixture.experts);
    for (float& logit : logits) logit = draw_logit(kind, mixture.experts, scene.random);
    const Routing routing = route(scene.input({tokens, mixture.experts}, std::move(logits)), mixture.used,
                                  scaled ? scene.random_variable({mixture.experts}, -2, 2) : Tensor());
    scene.expect(routing.choices, "choices");
    scene.expect(routing.shares, "shares");
  });
}

void add_routes(Cases& cases) {
  size_t turn = 0;
  // The last two are past RouteStep's limits.
  for (const Mixture mixture : {Mixture{8, 2}, {128, 8}, {1, 1}, {16, 16}, {33, 5}, {512, 16}, {513, 4}, {40, 17}}) {
    for (const int64_t tokens : kTokens) {
      if (tokens < 2048 || mixture.experts <= 128) add_route(cases, mixture, tokens, Logits::even, ++turn % 3 == 0);
    }
    for (const Logits kind :
         {Logits::ties, Logits::specials, Logits::all_equal, Logits::minus_infinity, Logits::wide}) {
      for (const int64_t tokens : {1, 40}) add_route(cases, mixture, tokens, kind, ++turn % 3 == 0);
    }
  }
  OpCases{cases, "route"}.add(
      "shares", [](Inputs& in) { return route(in.values({in.batch(5), 24}, -4, 4), 3, in.values({24})).shares; });
}

}  // namespace

void add_experts_cases(Cases& cases) {
  const std::vector<Type> formats = weight_formats();
  for (size_t i = 0; i < formats.size(); ++i) add_format(cases, formats[i], i);
  size_t turn = 0;
  for (const Type type : {Type::Q4_K, Type::MXFP4, Type::F16}) add_hard_inputs(cases, type, turn++);
  // More tiles of 16 rows than a GPU has multiprocessors.
  for (const size_t set : {0, 1}) {
    for (const int64_t tokens : {1, 20}) add(cases, with_fusions({Type::Q4_K, {4, 2}, 2230, 256, tokens}, set));
  }
  // More choices than a warp has lanes.
  add(cases, with_fusions({Type::Q8_0, {40, 35}, 20, 64, 17, Choices::outside}, 0));
  add_layers(cases);
  OpCases{cases, "experts"}.add("bias and mix of any results", [](Inputs& in) {
    const int64_t tokens = in.batch(5);
    const Tensor biased =
        add_expert_bias(in.values({tokens, 3, 20}), in.values({6, 20}), in.indices({tokens, 3}, -1, 7));
    return mix_experts(biased, in.values({tokens, 3}));
  });
  for (const int64_t tokens : {0, 5}) {
    cases.add("experts", fmt::format("q8_0 tokens={} strided views", tokens), [=](Scene& s) {
      const Tensor x = slice(s.random_input({tokens, 70}), 1, 3, 64);
      const Tensor choices = permute(s.input({2, tokens}, s.random.permutation(2 * tokens)), {1, 0});
      s.expect(expert_matmul(x, s.random_weights(Type::Q8_0, {10, 20, 64}), choices));
    });
  }
  add_routes(cases);
}

}  // namespace skerry::check
