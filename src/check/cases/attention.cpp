// Caches are filled by earlier runs on the device itself, and hold NaN wherever no token has been stored.
#include <array>
#include <cmath>

#include "check/cases/cases.h"
#include "check/cases/paging.h"

namespace skerry::check {
namespace {

constexpr int32_t kPad = Segment::kPadding;

struct Layout {
  std::vector<Segment> segments;
  int64_t size = 64, group = 2, kv_heads = 2, page_size = 16;
  int32_t window = 0;
  int runs = 1;       // later ones read what the earlier stored
  float queries = 6;  // their magnitude: 6 spreads the scores by 2, so that single keys matter
  bool large_values = false;
  bool promised = false;  // the batch says that its tokens are single
  bool packed = false;    // q, k and v are slices of one tensor
  bool q_norm = false, k_norm = false;
  int64_t pairs = 0;
  RopePairs mode = RopePairs::adjacent;
};

void build(const Layout& layout, Scene& scene) {
  const int64_t kv_heads = layout.kv_heads, heads = kv_heads * layout.group, size = layout.size;
  const float lowest_value = layout.large_values ? 20000 : -1, highest_value = layout.large_values ? 60000 : 1;
  Paging paging(scene, {kv_heads, size, layout.page_size}, layout.segments, layout.runs);
  const Paging::Cache cache = paging.add_cache(NAN);
  paging.store_past(cache, lowest_value, highest_value);

  std::vector<Tensor> inputs;
  const auto heads_input = [&](int64_t count) {
    return inputs.emplace_back(scene.random_input({paging.tokens(), count, size}));
  };
  const Tensor all = layout.packed ? heads_input(heads + 2 * kv_heads) : Tensor();
  const auto take = [&](int64_t first, int64_t count) {
    return all ? slice(all, 1, first, count) : heads_input(count);
  };
  Tensor q = take(0, heads), k = take(heads, kv_heads);
  const Tensor v = take(heads + kv_heads, kv_heads);
  PagedBatch batch = paging.add_batch();
  batch.single_tokens = layout.promised;
  if (layout.q_norm) q = rms_norm(q, 0.25f) * scene.random_variable({size}, -2, 2);
  if (layout.k_norm) k = rms_norm(k, 0.0625f) * scene.random_variable({size}, -1, 1);
  if (layout.pairs > 0) {
    const Tensor table = rope_table(batch.positions, rope_frequencies(scene, layout.pairs));
    q = rope(q, table, layout.mode);
    k = rope(k, table, layout.mode);
  }
  const float scale = layout.queries / std::sqrt(static_cast<float>(size));
  scene.expect(attention(q, k, v, cache.in(scene.graph()), batch, {scale, layout.window}));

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
  if (l.pairs > 0) details += fmt::format(" {}={}", l.mode == RopePairs::adjacent ? "adjacent" : "halves", l.pairs);
  cases.add("attention", details, [=](Scene& scene) { build(l, scene); });
}

void add_head_shapes(Cases& cases) {
  constexpr std::array kGroups{1, 3, 4, 7, 8, 16, 32};
  size_t turn = 0;
  for (const int64_t size : {8, 24, 32, 64, 80, 96, 128, 200, 256}) {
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
    add(cases, {.segments = {segment}, .large_values = true});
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
      {.size = 256, .kv_heads = 1, .q_norm = true, .k_norm = true, .pairs = 32},
      {.size = 8, .group = 3, .q_norm = true, .k_norm = true, .pairs = 4, .mode = kHalves},
      {.size = 64, .q_norm = true},
      {.size = 96, .k_norm = true},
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

}  // namespace

void add_attention_cases(Cases& cases) {
  add_depths(cases);
  add_head_shapes(cases);
  add_batches(cases);
  add_windows(cases);
  add_fusions(cases);
  add_ranges(cases);
}

}  // namespace skerry::check
