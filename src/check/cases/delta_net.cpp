// A case is three steps: the batch, from each sequence's first slot into a second; the batch again in place; and one
// more token each, which shows the state. First slots never change, so a run can be repeated. Whatever a sequence must
// not read is NaN.
#include <algorithm>
#include <array>
#include <cmath>

#include "check/cases/cases.h"
#include "check/cases/paging.h"
#include "check/cases/spoilt.h"

namespace skerry::check {
namespace {

constexpr int32_t kPad = Segment::kPadding;

// In a token of the first sequence, in the first step.
struct Special {
  float value;
  size_t input;  // x, decay, beta or gate
  int64_t token;
};

struct Layout {
  std::vector<Segment> segments;
  int64_t size = 32, n = 32, heads = 4, key_heads = 2, taps = 4;
  float magnitude = 1;  // of x
  float fastest = 4;    // the heads' rates run from this down to a thousandth of it
  bool promised = false, packed = false, gated = true;
  bool shared_start = false;  // every sequence starts from the first one's slot
  bool repeats = false;       // every token has the same x, so that the keys are all one
  std::optional<Special> special;

  int64_t channels() const { return 2 * key_heads * n + heads * size; }
};

class Builder {
 public:
  Builder(const Layout& layout, Scene& scene)
      : layout_(layout),
        scene_(scene),
        count_(std::ssize(layout.segments)),
        slots_(scene.random.permutation(2 * count_)) {
    std::vector<float> rates;
    rates.reserve(layout.heads);
    for (int64_t head = 0; head < layout.heads; ++head) {
      rates.push_back(-layout.fastest * std::pow(1e-3f, head / std::max(1.0f, layout.heads - 1.0f)));
    }
    weights_ = {scene.random_variable({layout.channels(), layout.taps}, -1, 1),
                scene.variable(HostTensor::from(Type::F32, {layout.heads}, rates), Use::plain),
                scene.random_variable({layout.heads}, -1, 1), scene.random_variable({layout.size}, -2, 2), 1e-4f};
    add_state();
  }

  void build() {
    std::vector<Segment> segments = layout_.segments;
    add_step("moved", segments, false, layout_.promised);
    add_step("in place", segments, true, layout_.promised);
    for (Segment& segment : segments) segment.tokens = 1;
    add_step("next", segments, true, true);
  }

 private:
  void add_state() {
    const Shape history{2 * count_, layout_.taps, layout_.channels()},
        state{2 * count_, layout_.heads, layout_.size, layout_.n};
    std::vector<float> past(history.elements(), NAN), states(state.elements(), NAN);
    const auto randomise = [&](std::vector<float>& all, int64_t row, int64_t width, float magnitude) {
      std::ranges::copy(scene_.random.uniform(width, -magnitude, magnitude), &all[row * width]);
    };
    for (int64_t i = 0; i < count_; ++i) {
      const int64_t depth = layout_.segments[i].depth;
      if (depth > 0) randomise(states, slots_[i], states.size() / state[0], layout_.magnitude / 4);
      for (int64_t position = std::max<int64_t>(0, depth + 1 - layout_.taps); position < depth; ++position) {
        randomise(past, slots_[i] * layout_.taps + position % layout_.taps, history[2], layout_.magnitude);
      }
    }
    state_ = {scene_.variable(HostTensor::from(Type::F32, history, std::move(past)), Use::state),
              scene_.variable(HostTensor::from(Type::F32, state, std::move(states)), Use::state)};
  }

  DeltaNetInputs add_inputs(int64_t tokens, std::optional<Special> special) {
    const int64_t heads = layout_.heads, width = heads * layout_.size;
    size_t input = 0;
    const auto columns = [&](int64_t rows, int64_t count, int64_t margin, float magnitude) {
      if (layout_.packed) return slice(scene_.random_input({rows, count + 2 * margin}, magnitude), 1, margin, count);
      std::vector<float> values = scene_.random.uniform(rows * count, -magnitude, magnitude);
      if (special && special->input == input++)
        values[special->token * count + scene_.random.below(count)] = special->value;
      return scene_.input({rows, count}, std::move(values));
    };
    const Tensor x = columns(layout_.repeats ? 1 : tokens, layout_.channels(), 4, layout_.magnitude);
    return {layout_.repeats ? dense(broadcast(x, {tokens, layout_.channels()})) : x, columns(tokens, heads, 1, 3),
            columns(tokens, heads, 3, 4),
            layout_.gated ? reshape(columns(tokens, width, 8, 3), {tokens, heads, layout_.size}) : Tensor()};
  }

  // Rows of the slots run backwards, so that a kernel cannot take a sequence's place in the batch for its row.
  void add_step(const char* name, std::vector<Segment>& segments, bool in_place, bool promised) {
    std::vector<int32_t> positions, sequences, slots(2 * count_);
    for (int32_t i = 0, row = static_cast<int32_t>(count_) - 1; i < count_; ++i, --row) {
      slots[2 * row + 1] = slots_[count_ + i];
      slots[2 * row] = in_place ? slots[2 * row + 1] : slots_[layout_.shared_start ? 0 : i];
      for (int32_t token = 0; token < segments[i].tokens; ++token) {
        sequences.push_back(segments[i].depth == kPad ? 0 : row);
        positions.push_back(segments[i].depth == kPad ? -1 : segments[i].depth++);
      }
    }
    const int64_t tokens = std::ssize(positions);
    state_.slots = scene_.input({count_, 2}, slots);
    const PagedBatch batch{scene_.input({tokens}, positions), scene_.input({tokens}, sequences), {}, promised};
    const DeltaNetInputs inputs = add_inputs(tokens, in_place ? std::nullopt : layout_.special);
    const Tensor y = delta_net(inputs, weights_, state_, batch);
    if (!layout_.special) return scene_.expect(y, name);
    const int64_t first = in_place ? 0 : layout_.special->token;
    expect_contained(scene_, y, first, segments[0].tokens - first);
  }

  const Layout& layout_;
  Scene& scene_;
  int64_t count_;
  std::vector<int32_t> slots_;
  DeltaNetWeights weights_;
  RecurrentState state_;
};

void add(Cases& cases, const Layout& l) {
  std::string details =
      fmt::format("{} size={}x{} heads={}/{} taps={}", describe(l.segments), l.size, l.n, l.heads, l.key_heads, l.taps);
  if (l.magnitude != 1) details += fmt::format(" x*{:g}", l.magnitude);
  if (l.fastest != Layout{}.fastest) details += fmt::format(" rate={:g}", l.fastest);
  if (l.promised) details += " single-tokens";
  if (l.packed) details += " packed";
  if (!l.gated) details += " no-gate";
  if (l.shared_start) details += " shared-start";
  if (l.repeats) details += " repeats";
  if (l.special) {
    constexpr std::array kInputs{"x", "decay", "beta", "gate"};
    details += fmt::format(" special {}[{}]={}", kInputs[l.special->input], l.special->token, l.special->value);
  }
  cases.add("delta_net", details, [=](Scene& scene) { Builder(l, scene).build(); });
}

void add_lengths(Cases& cases) {
  for (const int32_t depth : {0, 1, 2, 3, 4, 1001}) {
    add(cases, {.segments = {{depth, 1}}, .size = 128, .n = 128, .promised = depth % 2 == 0});
    for (const int32_t tokens : {2, 3, 5}) add(cases, {{{depth, tokens}}});
  }
  for (const int32_t tokens : {8, 9, 16, 17, 33, 63, 64, 65, 128, 129, 300}) add(cases, {{{0, tokens}}});
  for (const int32_t tokens : {4, 70, 200}) add(cases, {{{77, tokens}}, 128, 128, 3, 1});
}

void add_shapes(Cases& cases) {
  const std::vector<Layout> shapes{
      {{}, 16, 16, 1, 1, 1}, {{}, 16, 128, 2, 2, 2}, {{}, 128, 16, 6, 2, 3}, {{}, 48, 80, 3, 3},
      {{}, 64, 64, 4, 1},    {{}, 112, 96, 2, 1},    {.packed = true},       {.gated = false},
  };
  for (Layout layout : shapes) {
    for (const std::vector<Segment>& segments : {std::vector<Segment>{{9, 1}}, {{6, 3}, {0, 1}}, {{2, 67}}}) {
      layout.segments = segments;
      add(cases, layout);
    }
  }
  add(cases, {.segments = {{500, 1}}, .size = 128, .n = 128, .heads = 48, .key_heads = 16, .promised = true});
}

void add_batches(Cases& cases) {
  const std::vector<std::vector<Segment>> batches{
      {{kPad, 1}},
      {{kPad, 40}},
      {{100, 1}, {7, 1}, {0, 1}, {kPad, 1}},
      {{30, 3}, {15, 2}, {kPad, 1}, {0, 2}},
      {{500, 1}, {0, 40}, {77, 1}, {130, 19}, {kPad, 3}},
      {{9, 70}, {kPad, 2}, {1200, 1}, {0, 1}, {64, 64}, {15, 2}, {kPad, 116}},
  };
  for (const std::vector<Segment>& segments : batches) add(cases, {.segments = segments, .packed = true});
  for (const int32_t count : {7, 32, 70}) {
    std::vector<Segment> single, short_runs;
    for (int32_t i = 0; i < count; ++i) {
      single.push_back({i * 37 % 150, 1});
      short_runs.push_back({i * 37 % 150, 1 + i % 4});
    }
    single.push_back({kPad, 1});
    add(cases, {.segments = single, .promised = true});
    add(cases, {.segments = short_runs, .heads = 2});
  }
  add(cases, {.segments = {{64, 1}, {64, 1}, {64, 1}}, .promised = true, .shared_start = true});
  add(cases, {.segments = {{64, 1}, {64, 66}, {64, 2}}, .shared_start = true});
}

void add_ranges(Cases& cases) {
  for (const Segment segment : {Segment{700, 1}, {0, 4}, {30, 140}}) {
    for (const float magnitude : {0.0f, 1e-4f, 1e5f}) add(cases, {.segments = {segment}, .magnitude = magnitude});
    for (const float fastest : {0.0f, 3000.0f}) add(cases, {.segments = {segment}, .fastest = fastest});
    add(cases, {.segments = {segment}, .repeats = true});
  }
}

void add_specials(Cases& cases) {
  for (const Segment first : {Segment{9, 1}, {0, 4}, {30, 70}}) {
    for (size_t turn = 0; turn < 16; ++turn) {
      Layout layout{.segments = {first, {5, 1}}, .special = Special{special_value(turn), turn / 4, 0}};
      add(cases, layout);
      layout.special->token = first.tokens / 2;
      if (first.tokens > 1) add(cases, layout);
    }
  }
  // With one head for each kind of channel, a few turns reach q, k and v.
  for (int64_t turn = 0; turn < 12; ++turn) {
    add(cases, {.segments = {{3, turn % 2 == 0 ? 140 : 12}, {5, 30}},
                .heads = 1,
                .key_heads = 1,
                .taps = 2,
                .special = Special{special_value(turn / 4), 0, turn % 2 == 0 ? 60 + turn : turn / 2}});
  }
  add(cases, {{{5, 0}}});
}

}  // namespace

void add_delta_net_cases(Cases& cases) {
  add_lengths(cases);
  add_shapes(cases);
  add_batches(cases);
  add_ranges(cases);
  add_specials(cases);
}

}  // namespace skerry::check
