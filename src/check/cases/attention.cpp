// Caches are filled by earlier runs on the device itself, and hold NaN wherever no token has been stored.
#include <array>
#include <cmath>

#include "base/math.h"
#include "check/cases/cases.h"
#include "check/cases/paging.h"
#include "check/cases/spoilt.h"
#include "graph/cache_types.h"

namespace skerry::check {
namespace {

constexpr int32_t kPad = Segment::kPadding;

// In a token of the first sequence.
struct Special {
  float value;
  size_t input;  // q, k or v
  int64_t token;
};

struct Layout {
  std::vector<Segment> segments;
  int64_t size = 64, group = 2, kv_heads = 2, page_size = 16;
  int32_t window = 0;
  int runs = 1;       // later ones read what the earlier stored
  float queries = 6;  // their magnitude: 6 spreads the scores by 2, so that single keys matter
  bool large_values = false;
  bool promised = false;  // the batch says that its tokens are single
  bool packed = false;    // q, k and v are slices of one tensor
  bool q_norm = false, k_norm = false, v_norm = false;
  int64_t pairs = 0;
  RopePairs mode = RopePairs::adjacent;
  float logit_cap = 0, max_bias = 0;
  float sinks = 0;      // their magnitude
  int32_t reach = 0;    // of horizons
  bool shared = false;  // two more layers read the cache, and store nothing
  Type keys = Type::F16, values = Type::F16;
  std::optional<Special> special;
  int32_t mask_block = 0;  // with one, a random mask shows this share of the blocks
  float shown = 0.5f;
};

Tensor random_mask(Scene& scene, const Layout& layout, const PagedBatch& batch) {
  const int64_t positions = batch.page_table.shape()[1] * layout.page_size;
  const Shape shape{batch.positions.shape()[0], divide_up(positions, layout.mask_block)};
  std::vector<float> mask = scene.random.uniform(shape.elements(), 0, 1);
  for (float& x : mask) x = x < layout.shown ? x - 2 : 0;
  return scene.input(shape, std::move(mask));
}

// A query reaches its own token alone. A key or value reaches those whose horizons and windows hold it.
void expect_special(Scene& scene, const Layout& layout, const Tensor& y) {
  const int64_t token = layout.special->token, rest = layout.segments[0].tokens - token;
  if (layout.special->input == 0) return expect_contained(scene, y, token, 1);
  const int64_t ahead = layout.reach > 0 ? std::min<int64_t>(token, layout.reach) : 0;
  expect_contained(scene, y, token - ahead,
                   ahead + (layout.window > 0 ? std::min<int64_t>(layout.window, rest) : rest));
}

void build(const Layout& layout, Scene& scene) {
  const int64_t kv_heads = layout.kv_heads, heads = kv_heads * layout.group, size = layout.size;
  const float large = layout.values == Type::BF16 ? 1e9f : 20000;
  const float lowest_value = layout.large_values ? large : -1, highest_value = layout.large_values ? 3 * large : 1;
  Paging paging(scene, {kv_heads, size, layout.page_size, layout.keys, layout.values}, layout.segments, layout.runs);
  const Paging::Cache cache = paging.add_cache(NAN);
  paging.store_past(cache, lowest_value, highest_value);
  if (layout.window > 0) paging.drop_pages_before(layout.window);

  std::vector<Tensor> inputs;
  const auto heads_input = [&](int64_t count) {
    std::vector<float> values = scene.random.uniform(paging.tokens() * count * size, -1, 1);
    if (layout.special && layout.special->input == inputs.size()) {
      values[layout.special->token * count * size + scene.random.below(count * size)] = layout.special->value;
    }
    return inputs.emplace_back(scene.input({paging.tokens(), count, size}, std::move(values)));
  };
  const Tensor all = layout.packed ? heads_input(heads + 2 * kv_heads) : Tensor();
  const auto take = [&](int64_t first, int64_t count) {
    return all ? slice(all, 1, first, count) : heads_input(count);
  };
  const Tensor q = take(0, heads), k = take(heads, kv_heads), v = take(heads + kv_heads, kv_heads);
  PagedBatch batch = paging.add_batch(layout.reach);
  batch.single_tokens = layout.promised;
  const Tensor table = layout.pairs > 0 ? rope_table(batch.positions, rope_frequencies(scene, layout.pairs)) : Tensor();
  const auto turned = [&](Tensor x, bool normed, float epsilon, float weights) {
    if (normed) x = rms_norm(x, epsilon) * scene.random_variable({size}, -weights, weights);
    return table ? rope(x, table, layout.mode) : x;
  };
  const Tensor sinks = layout.sinks > 0 ? scene.random_variable({heads}, -layout.sinks, layout.sinks) : Tensor();
  const AttentionOptions options{layout.queries / std::sqrt(static_cast<float>(size)), layout.window, layout.logit_cap,
                                 layout.max_bias, std::max(layout.mask_block, 1)};
  const Tensor mask = layout.mask_block > 0 ? random_mask(scene, layout, batch) : Tensor();
  const PagedCache paged = cache.in(scene.graph());
  const auto attend = [&](const Tensor& queries, const Tensor& keys, const Tensor& values) {
    const Tensor y =
        attention(turned(queries, layout.q_norm, 0.25f, 2), keys, values, paged, batch, options, sinks, mask);
    layout.special ? expect_special(scene, layout, y) : scene.expect(y);
  };
  attend(q, turned(k, layout.k_norm, 0.0625f, 1),
         layout.v_norm ? rms_norm(v, 0.5f) * scene.random_variable({size}, -2, 2) : v);
  for (int layer = 0; layout.shared && layer < 2; ++layer) attend(heads_input(heads), {}, {});

  for (int run = 1; run < layout.runs; ++run) {
    scene.next_run();
    paging.advance(batch);
    for (const Tensor& input : inputs) scene.set(input, scene.random.uniform(input.shape().elements(), -1, 1));
  }
}

void add(Cases& cases, const Layout& l) {
  std::string details = fmt::format("{} size={} heads={}/{} page={}", describe(l.segments), l.size,
                                    l.kv_heads * l.group, l.kv_heads, l.page_size);
  if (l.window > 0) details += fmt::format(" window={}", l.window);
  if (l.runs > 1) details += fmt::format(" runs={}", l.runs);
  if (l.queries != Layout{}.queries) details += fmt::format(" scores*{:.3g}", l.queries / Layout{}.queries);
  if (l.large_values) details += " large-values";
  if (l.promised) details += " single-tokens";
  if (l.packed) details += " packed";
  if (l.q_norm) details += " q-norm";
  if (l.k_norm) details += " k-norm";
  if (l.v_norm) details += " v-norm";
  if (l.pairs > 0) details += fmt::format(" {}={}", l.mode == RopePairs::adjacent ? "adjacent" : "halves", l.pairs);
  if (l.logit_cap > 0) details += fmt::format(" cap={}", l.logit_cap);
  if (l.max_bias > 0) details += " alibi";
  if (l.sinks > 0) details += fmt::format(" sinks={}", l.sinks);
  if (l.reach > 0) details += fmt::format(" horizons={}", l.reach);
  if (l.mask_block > 0) details += fmt::format(" mask={}*{}", l.mask_block, l.shown);
  if (l.shared) details += " shared";
  if (l.keys != Type::F16 || l.values != Type::F16) details += fmt::format(" cache={}/{}", l.keys, l.values);
  if (l.special)
    details += fmt::format(" special {}[{}]={}", "qkv"[l.special->input], l.special->token, l.special->value);
  cases.add("attention", details, [=](Scene& scene) { build(l, scene); });
}

void add_head_shapes(Cases& cases) {
  constexpr std::array kGroups{1, 3, 4, 7, 8, 16, 32};
  size_t turn = 0;
  for (const int64_t size : {8, 24, 32, 64, 80, 96, 128, 200, 256, 264, 512}) {
    for (const std::vector<Segment>& segments : {std::vector<Segment>{{0, 1}}, {{300, 1}}, {{61, 5}}, {{19, 50}}}) {
      const int64_t group = kGroups[++turn % kGroups.size()];
      add(cases, {segments, size, group, group > 8 ? 1 : 2, turn % 3 == 0 ? 64 : 16});
    }
  }
  for (const int64_t group : kGroups) {
    add(cases, {{{700, 1}}, 128, group, 2, 64});
    add(cases, {{{90, 1}, {3, 2}, {200, 1}}, 64, group, 3});
    add(cases, {{{10, 37}}, 128, group, 1, 64});
  }
  add(cases, {{{500, 1}}, 128, 4, 8, 64});
  add(cases, {{{40, 8}}, 64, 1, 32, 256});
}

void add_depths(Cases& cases) {
  size_t turn = 0;
  for (const int32_t depth : {0, 1, 15, 16, 17, 63, 64, 127, 128, 255, 1023, 2049, 5000}) {
    add(cases, {.segments = {{depth, 1}}, .size = 128, .group = 4, .kv_heads = 1, .page_size = 64, .runs = 2});
    add(cases, {.segments = {{depth, static_cast<int32_t>(2 + turn++ % 7)}}, .group = 3, .kv_heads = 1});
  }
  for (const int32_t tokens : {9, 16, 17, 32, 33, 63, 64, 65, 128, 129, 300, 512}) {
    add(cases, {{{0, tokens}}, tokens % 2 == 0 ? 64 : 128, 2, 1, tokens % 3 == 0 ? 64 : 16});
  }
  add(cases, {.segments = {{1000, 70}}, .size = 128, .kv_heads = 1, .page_size = 64});
  add(cases, {.segments = {{3000, 12}}, .kv_heads = 1});
  add(cases, {.segments = {{5, 67}}, .runs = 3});
}

void add_batches(Cases& cases) {
  std::vector<std::vector<Segment>> batches{
      {{kPad, 1}},
      {{kPad, 40}},
      {{33, 1}, {kPad, 1}},
      {{2000, 1}, {0, 1}},
      {{100, 1}, {7, 1}, {640, 1}, {kPad, 1}},
      {{30, 3}, {1500, 2}, {kPad, 1}, {0, 2}},
      {{1, 1}, {16, 1}, {3000, 1}, {64, 1}, {0, 1}, {255, 1}, {31, 1}, {900, 1}},
      {{37, 15}},
      {{37, 16}},
      {{7, 10}, {kPad, 1}, {900, 1}},
      {{500, 1}, {0, 40}, {77, 1}, {130, 19}, {kPad, 3}},
      {{9, 70}, {kPad, 2}, {1200, 1}, {0, 1}, {64, 64}, {15, 2}, {kPad, 116}},
  };
  for (const int32_t count : {9, 32, 70}) {
    batches.emplace_back();
    for (int32_t i = 0; i < count; ++i) batches.back().push_back({i * 37 % 150, 1});
    std::vector<Segment> padded = batches.back();
    padded.push_back({kPad, 2});
    add(cases, {.segments = padded, .size = 128, .group = 4, .runs = 2, .promised = true, .k_norm = true, .pairs = 64});
  }
  // Many heads for each of a GPU's blocks.
  for (const bool promised : {false, true})
    add(cases, {.segments = batches.back(), .size = 32, .group = 1, .kv_heads = 17, .promised = promised});
  for (const std::vector<Segment>& segments : batches) {
    add(cases, {.segments = segments, .group = 3, .kv_heads = 1, .runs = 2});
    add(cases, {.segments = segments, .size = 128, .page_size = 64, .window = 48, .packed = true, .pairs = 64});
  }
}

void add_windows(Cases& cases) {
  for (const int32_t window : {1, 2, 16, 17, 100, 1024}) {
    for (const Segment segment : {Segment{window - 1, 1}, {1500, 1}, {window + 60, 6}, {window / 2, 140}}) {
      add(cases, {.segments = {segment}, .kv_heads = 1, .window = window, .runs = segment.tokens == 1 ? 2 : 1});
    }
  }
}

void add_ranges(Cases& cases) {
  for (const int32_t tokens : {1, 9}) {
    add(cases, {.segments = {{65536 - tokens, tokens}},
                .size = 64,
                .group = 1,
                .kv_heads = 1,
                .page_size = 64,
                .queries = tokens == 1 ? 0 : 0.06f,
                .large_values = true});
  }
  for (const Segment segment : {Segment{700, 1}, {100, 4}, {30, 70}}) {
    add(cases, {.segments = {segment}, .queries = 300});
    add(cases, {.segments = {segment}, .queries = 0});
    for (const Type type : kCacheTypes)
      add(cases, {.segments = {segment}, .large_values = true, .keys = type, .values = type});
  }
}

void add_fusions(Cases& cases) {
  constexpr RopePairs kHalves = RopePairs::split_halves;
  const std::vector<Layout> fusions{
      {.size = 64, .pairs = 32},
      {.size = 128, .group = 4, .pairs = 64, .mode = kHalves},
      {.size = 96, .packed = true, .pairs = 12},
      {.size = 80, .group = 1, .pairs = 10, .mode = kHalves},
      {.size = 128, .group = 4, .q_norm = true, .k_norm = true, .pairs = 64, .mode = kHalves},
      {.size = 256, .kv_heads = 1, .q_norm = true, .k_norm = true, .v_norm = true, .pairs = 32},
      {.size = 512, .kv_heads = 1, .q_norm = true, .k_norm = true, .v_norm = true, .pairs = 256, .mode = kHalves},
      {.size = 320, .kv_heads = 1, .k_norm = true, .pairs = 140},
      {.size = 8, .group = 3, .q_norm = true, .k_norm = true, .pairs = 4, .mode = kHalves},
      {.size = 64, .q_norm = true},
      {.size = 96, .k_norm = true, .v_norm = true},
      {.size = 64, .group = 1, .kv_heads = 3, .packed = true},
  };
  for (Layout layout : fusions) {
    for (const std::vector<Segment>& segments : {std::vector<Segment>{{190, 1}}, {{14, 3}, {70, 1}}, {{3, 34}}}) {
      layout.segments = segments;
      layout.runs = 2;
      add(cases, layout);
    }
  }
}

// A token deep enough to be split over positions, a few tokens, and a ragged batch.
void add_each_path(Cases& cases, Layout layout) {
  layout.runs = 2;
  for (const std::vector<Segment>& segments :
       {std::vector<Segment>{{1100, 1}}, {{29, 5}, {kPad, 1}, {0, 1}}, {{45, 50}, {kPad, 1}, {70, 1}, {0, 7}}}) {
    layout.segments = segments;
    add(cases, layout);
  }
}

// Each call takes the next few pairs of a value and an input.
void add_specials(Cases& cases, Layout layout, size_t& turn) {
  for (const Segment first : {Segment{600, 1}, {29, 5}, {45, 50}}) {
    layout.segments = {first, {7, first.tokens == 1 ? 1 : 2}};
    ++turn;
    layout.special = {special_value(turn), (turn + turn / 12) % 3, 0};
    add(cases, layout);
    layout.special->token = first.tokens / 2;
    if (first.tokens > 1) add(cases, layout);
  }
}

void add_options(Cases& cases) {
  const std::vector<Layout> options{
      {.logit_cap = 2},
      {.size = 256, .kv_heads = 1, .queries = 60, .logit_cap = 50},
      {.group = 3, .max_bias = 8},
      {.size = 24, .group = 12, .kv_heads = 1, .max_bias = 16, .reach = 1000},
      {.group = 8, .kv_heads = 1, .sinks = 9},
      {.size = 128, .group = 10, .kv_heads = 1, .window = 20, .sinks = 200},
      {.size = 32, .group = 1, .reach = 1000},
      {.size = 128, .group = 5, .kv_heads = 1, .window = 20, .reach = 3},
      {.window = 40, .q_norm = true, .pairs = 32, .shared = true},
      {.size = 512, .kv_heads = 1, .logit_cap = 4, .max_bias = 8, .sinks = 5, .reach = 32, .shared = true},
      {.size = 256, .group = 8, .kv_heads = 1, .q_norm = true, .pairs = 32, .mask_block = 4},
      {.size = 32, .window = 30, .max_bias = 8, .sinks = 3, .reach = 8, .mask_block = 1},
      {.group = 3, .keys = Type::Q8_0, .values = Type::Q4_0, .mask_block = 32, .shown = 0.15f},
  };
  for (const Layout& layout : options) add_each_path(cases, layout);
  add_each_path(cases, {.mask_block = 4, .shown = 0});  // every row is wholly masked
  size_t turn = 0;
  for (int i = 0; i < 12; ++i) add_specials(cases, {}, turn);
  for (const Layout& layout : options) add_specials(cases, layout, turn);
  for (const Type type : {Type::BF16, Type::Q8_0, Type::Q4_0}) {
    for (int i = 0; i < 2; ++i) add_specials(cases, {.keys = type, .values = type}, turn);
  }
  // A value is what a product with no weight would spread, so every option meets one.
  for (Layout layout : options) {
    layout.segments = {{45, 70}, {7, 2}};
    layout.special = {special_value(++turn % 3), 2, 22};
    add(cases, layout);
  }
  add(cases, {.segments = {{5, 0}}});
  add(cases, {.segments = {{0, 300}}, .size = 32, .group = 1, .reach = 1000});
  add(cases, {.segments = {{4, 1}, {90, 1}}, .promised = true, .sinks = 3, .shared = true});
}

void add_cache_types(Cases& cases) {
  const std::vector<Layout> shapes{
      {.size = 32, .group = 3, .window = 37},
      {.size = 128, .group = 4, .kv_heads = 1, .page_size = 64, .k_norm = true, .pairs = 64},
      {.size = 160, .kv_heads = 1, .logit_cap = 5, .sinks = 4, .reach = 8},
      {.size = 512, .group = 1, .kv_heads = 1, .page_size = 32, .window = 600},
  };
  for (const Type keys : kCacheTypes) {
    for (const Type values : kCacheTypes) {
      if ((keys == Type::BF16) != (values == Type::BF16) || (keys == Type::F16 && values == Type::F16)) continue;
      for (Layout layout : shapes) {
        layout.keys = keys, layout.values = values;
        add_each_path(cases, layout);
      }
    }
    if (keys != Type::F16) add(cases, {.segments = {{20, 300}}, .kv_heads = 1, .keys = keys, .values = keys});
  }
}

// The keys of the batch's own tokens are stored first, as a model does.
void add_block_scores(Cases& cases, const std::vector<Segment>& segments, int64_t heads, int64_t size, int32_t block,
                      std::optional<float> special = {}) {
  std::string details = fmt::format("{} size={} heads={} block={}", describe(segments), size, heads, block);
  if (special) details += fmt::format(" special {}", *special);
  cases.add("block_scores", details, [=](Scene& scene) {
    Paging paging(scene, {1, size, block == 4 ? 64 : 16}, segments, 1);
    const Paging::Cache cache = paging.add_cache(NAN);
    paging.store_past(cache);
    const PagedBatch batch = paging.add_batch();
    const PagedCache paged = cache.in(scene.graph());
    const Tensor k = scene.random_input({paging.tokens(), 1, size});
    attention(k, k, k, paged, batch, {.window = 1});
    std::vector<float> q = scene.random.uniform(paging.tokens() * heads * size, -1, 1);
    if (special) q[scene.random.below(std::ssize(q))] = *special;
    scene.expect(block_scores(scene.input({paging.tokens(), heads, size}, std::move(q)), paged.keys, batch, block));
  });
}

void add_sparse_picks(Cases& cases) {
  for (const std::vector<Segment>& segments :
       {std::vector<Segment>{{4500, 1}}, {{0, 64}}, {{45, 20}, {kPad, 1}, {600, 1}, {0, 2}}, {{5, 0}}}) {
    add_block_scores(cases, segments, 4, 128, 4);
    add_block_scores(cases, segments, 5, 24, 1);
    add_block_scores(cases, segments, 50, 8, 32);
    add_block_scores(cases, segments, 1, 512, 512);
  }
  for (size_t turn = 0; turn < 4; ++turn) add_block_scores(cases, {{30, 5}}, 3, 64, 2, special_value(turn));
  for (const int64_t count : {1, 20, 70}) {
    cases.add("best_blocks", fmt::format("{} of 70, with ties", count), [=](Scene& scene) {
      std::vector<float> scores = scene.random.uniform(int64_t{5} * 70, -4, 4);
      for (float& score : scores) score = std::abs(score) > 3.5f ? score * INFINITY : std::round(score);
      scene.expect(best_blocks(scene.input({5, 70}, std::move(scores)), count));
    });
  }
  OpCases{cases, "best_blocks"}.add("9 of 70", [](Inputs& in) { return best_blocks(in.values({in.batch(5), 70}), 9); });
}

}  // namespace

void add_attention_cases(Cases& cases) {
  add_depths(cases);
  add_head_shapes(cases);
  add_batches(cases);
  add_windows(cases);
  add_fusions(cases);
  add_ranges(cases);
  add_options(cases);
  add_cache_types(cases);
  add_sparse_picks(cases);
}

}  // namespace skerry::check
