// Describes a chain's steps, and lays out its mailboxes and shared memory.
#include <algorithm>
#include <tuple>

#include "backends/cuda/chain/kernel.cuh"

namespace skerry::cuda {
namespace {

MatvecArea area_of(const MatmulInput& input, int chunk_columns) {
  constexpr int kHalfTheBanks = 64;
  MatvecArea area{.squares = chunk_columns / MatvecArea::kStripColumns * kChainTokens * 4};
  area.token_strips = input.norm_weight == nullptr ? 0 : round_up(chunk_columns / MatvecArea::kStripColumns, 4);
  area.sums = area.squares + input.tokens * area.token_strips * 4;
  area.halves = round_up(area.sums + MatvecArea::kSlots * input.tokens * kTileRows * 4, 128);
  area.token_bytes = 2 * chunk_columns + kHalfTheBanks;
  return area;
}

int area_bytes(const MatvecArea& area, int tokens) { return area.halves + tokens * area.token_bytes; }

// Activations get the shared memory that they need up to a share of it, and are otherwise taken in even chunks.
int chunk_columns(const MatmulInput& input, const Card& card) {
  const int budget = card.shared_bytes * (input.tokens <= 2 ? 15 : input.tokens <= 4 ? 20 : 36) / 100;
  const int strips = divide_up(input.columns, MatvecArea::kStripColumns);
  for (int chunks = 1;; ++chunks) {
    const int columns = divide_up(strips, chunks) * MatvecArea::kStripColumns;
    if (area_bytes(area_of(input, columns), input.tokens) <= budget) return columns;
  }
}

// Deals teams to the parts so that the slowest has the least to read.
void deal_teams(Matvec& m, int parts, int teams) {
  std::vector<int> counts(parts, 1);
  const auto tiles = [&](int i) { return m.outputs.parts[i].weights.tiles(); };
  const auto load = [&](int i) {
    return int64_t{divide_up(tiles(i), counts[i])} * m.outputs.parts[i].weights.tile_bytes;
  };
  for (int dealt = parts; dealt < teams; ++dealt) {
    int slowest = 0;
    for (int i = 1; i < parts; ++i) slowest = load(i) > load(slowest) ? i : slowest;
    ++counts[slowest];
  }
  for (int i = 0, end = 0; i < parts; ++i) {
    m.parts[i].end_team = end += counts[i];
    m.parts[i].team_tiles = tiles(i) / counts[i];
    m.parts[i].teams_with_more = tiles(i) % counts[i];
  }
}

// Copies that a whole warp must make cost more each, and so take more at once where the rings allow.
int piece_bytes(const Card& card) { return card.code_version >= 90 ? 2900 : std::min(4700, card.shared_bytes / 32); }

// Its input, outputs and experts are set.
void divide_work(Matvec& m, const Card& card) {
  m.chunk_columns = chunk_columns(m.input, card);
  m.chunks = Divisor::of(divide_up(m.input.columns, m.chunk_columns));
  m.area = area_of(m.input, m.chunk_columns);
  const bool gated = m.outputs.gate != Gate::none, mixed = m.experts.kind == ChosenExperts::Kind::mixed;
  const int parts = gated ? 1 : m.outputs.count;
  int tiles = 0, sent = 0;
  for (int i = 0; i < parts; ++i) {
    const PackedMatrix& matrix = m.outputs.parts[i].weights;
    const Geometry geometry = geometry_of(matrix.type);
    Matvec::Part& part = m.parts[i];
    part.unit_bytes = geometry.unit_bytes();
    part.piece_units = mixed ? 1 : std::max(1, piece_bytes(card) / part.unit_bytes);  // never of two experts
    part.tile_units = matrix.tile_bytes / part.unit_bytes * (mixed ? m.experts.used : 1);
    part.chunk_units = m.chunk_columns / geometry.unit_columns();
    part.first_sent = std::exchange(sent, sent + m.input.tokens * matrix.rows);
    part.tiles_before = std::exchange(tiles, tiles + matrix.tiles());
  }
  deal_teams(m, parts, m.experts.token_blocks.value / m.chunks.value);
  m.partial_size = m.experts.tokens * tiles * (gated ? 2 : 1) * m.input.tokens * kTileRows + kChainTokens;
}

Matvec matvec_of(const MatmulStep& step, const Lowering& lowering) {
  Matvec m{matmul_input(step.x, step.norm, lowering), matmul_outputs(step, lowering)};
  m.experts = {.tokens = 1, .token_blocks = Divisor::of(lowering.card().multiprocessors)};
  divide_work(m, lowering.card());
  return m;
}

Matvec matvec_of(const ExpertsStep& step, const Lowering& lowering) {
  Matvec m{matmul_input(step.x, step.norm, lowering), matmul_outputs(step, lowering)};
  const PackedMatrix expert = m.outputs.parts[0].weights;
  const int tokens = step.choices.shape[0], used = step.choices.shape[1];
  const int padded = round_up(m.input.columns, kSpanColumns);
  const bool mixed = static_cast<bool>(step.shares);
  m.experts = {.kind = mixed ? ChosenExperts::Kind::mixed : ChosenExperts::Kind::stacked,
               .tokens = tokens,
               .used = used,
               .token_blocks = Divisor::of(lowering.card().multiprocessors / tokens),
               .token_tiles = expert.tiles() * (mixed ? 1 : used),
               .token_columns = m.input.columns * (mixed ? used : 1),
               .expert_tiles = expert.tiles(),
               .extent = Divisor::of(mixed ? padded / geometry_of(expert.type).unit_columns() : expert.tiles()),
               .padded_vectors = Divisor::of(padded / 4),
               .vectors = m.input.columns / 4};
  m.input.tokens = 1;
  if (mixed) m.input.columns = used * padded;
  for (int i = 0; i < m.outputs.count; ++i) {
    m.experts.bias[i] = std::exchange(m.outputs.parts[i].bias, nullptr);
    m.outputs.parts[i].weights.rows = m.experts.token_tiles * kTileRows;
  }
  divide_work(m, lowering.card());
  m.outputs.parts[0].weights.rows *= tokens;
  return m;
}

// Hands out mailboxes. One is free again three steps later, when all blocks are known to have read it.
class Post {
 public:
  explicit Post(Lowering& lowering) : lowering_(lowering) {}

  // The caller's Mailbox must stay where it is until close().
  void assign(Mailbox& mailbox, size_t elements, int step) {
    auto box = std::find_if(boxes_.begin(), boxes_.end(),
                            [&](const Box& b) { return b.elements == elements && b.last_step + 3 <= step; });
    if (box == boxes_.end()) box = boxes_.insert(box, {lowering_.table(std::vector<float>(elements)), elements});
    box->last_step = step;
    box->uses.push_back(&mailbox);
    mailbox = {box->values, static_cast<uint16_t>(box->uses.size() % 2)};
  }

  void close() const {
    for (const Box& box : boxes_) {
      for (Mailbox* use : box.uses) use->flips = box.uses.size() % 2;
    }
  }

 private:
  struct Box {
    float* values;
    size_t elements;
    int last_step;
    std::vector<Mailbox*> uses;
  };

  Lowering& lowering_;
  std::vector<Box> boxes_;
};

class ChainBuilder {
 public:
  ChainBuilder(size_t count, Lowering& lowering)
      : lowering_(lowering), post_(lowering), steps_(count, ChainStep{.matvec = {}}) {}

  template <class Kind>
    requires std::same_as<Kind, MatmulStep> || std::same_as<Kind, ExpertsStep>
  void describe(int index, const Kind& step) {
    Matvec& m = steps_[index].matvec = matvec_of(step, lowering_);
    if (m.chunks.value > 1) post_.assign(m.partials, size_t{1} * m.chunks.value * m.partial_size, index);
    area_bytes_ = std::max(area_bytes_, area_bytes(m.area, m.input.tokens));
    for (const Matvec::Part& part : m.parts)
      largest_piece_ = std::max(largest_piece_, part.unit_bytes * part.piece_units);
    one_token_ &= m.input.tokens == 1;
  }

  void describe(int index, const RouteStep& step) {
    const Route route = Route::of(step, lowering_);
    steps_[index].kind = ChainStep::Kind::route;
    steps_[index].route = {route, Divisor::of(lowering_.card().multiprocessors / route.tokens)};
    rich_ = true;
  }

  void describe(int index, const AttentionStep& step, bool only_lone = false) {
    steps_[index].kind = ChainStep::Kind::attention;
    TokenAttention& p = steps_[index].attention = {.a = attention_of(step, lowering_), .only_lone = only_lone};
    p.head_blocks = divide_up(p.a.group, TokenAttention::kBlockHeads);
    p.partial_heads = std::min(p.a.group, TokenAttention::kBlockHeads);
    p.plain = p.a.is_plain();
    rich_ |= !p.plain || p.a.size > kPartColumns;
    const int size = padded_head_size(p.a.size), columns = part_columns(size);
    p.parts = size / columns;
    for (int i = 0; i < 2; ++i) p.piece_bytes[i] = piece_positions(size) * cached_bytes(p.a.types[i], columns);
    // Splits wait for each other, so they must all run at once.
    const int items = p.a.tokens * p.a.kv_heads * p.head_blocks * p.parts, blocks = lowering_.card().multiprocessors;
    p.max_splits = std::clamp(blocks / items, 1, kMaxSplits);
    p.slots = items * p.max_splits;
    if (p.max_splits > 1) post_.assign(p.partials, p.slots * p.partial_heads * (columns + 2), index);

    const auto geometry = [](const Attention& a) {
      return std::tie(a.positions, a.sequences, a.page_table, a.tokens, a.heads, a.kv_heads, a.size, a.page_shift,
                      a.table_width, a.window, a.horizons, a.stores);
    };
    p.same_stretches = p.slots <= blocks && last_attention_ != nullptr && geometry(*last_attention_) == geometry(p.a);
    last_attention_ = &p.a;
    largest_piece_ = std::max({largest_piece_, p.piece_bytes[0], p.piece_bytes[1]});
    area_bytes_ =
        std::max<int>(area_bytes_, visit_head_size(p.a.size, [](auto size) { return sizeof(AttentionArea<size()>); }));
  }

  void link(int index, const Step& previous, const Step& step) {
    ChainStep& description = steps_[index];
    const auto places = places_in_mail(previous, step, got_mail_);
    description.finished_before = places ? index - 1 : index;
    got_mail_ = places && !places->empty();
    if (!got_mail_) return;
    post_.assign(steps_[index - 1].sent, mailed_elements(previous), index - 1);
    const float* mail = steps_[index - 1].sent.values;
    if (description.kind == ChainStep::Kind::matvec) description.matvec.input.x = mail + places->front();
    if (description.kind == ChainStep::Kind::route) description.route.route.logits = mail + places->front();
    for (size_t i = 0; description.kind == ChainStep::Kind::attention && i < places->size(); ++i)
      description.attention.a.inputs[i].data = mail + (*places)[i];
  }

  void launch() {
    post_.close();
    for (size_t i = 1; i < steps_.size(); ++i) steps_[i].received = steps_[i - 1].sent;
    const Card& card = lowering_.card();
    uint32_t* counts = lowering_.table(std::vector<uint32_t>(2));
    Chain chain{lowering_.table(steps_), counts, counts + 1, lowering_.step_times(),
                static_cast<int32_t>(steps_.size())};
    chain.area_bytes = round_up(area_bytes_, 128);
    chain.ring_bytes = (card.shared_bytes - sizeof(ChainShared) - chain.area_bytes) / kWorkers / 128 * 128;
    require(chain.ring_bytes >= largest_piece_, "this GPU has too little shared memory: {} bytes a block",
            card.shared_bytes);
    chain.prefetch_cycles = kPrefetchBytes * card.multiprocessors / card.bytes_per_cycle * 3 / 4;
    const auto kernel = rich_ ? (one_token_ ? run_chain<true, true> : run_chain<false, true>)
                              : (one_token_ ? run_chain<true, false> : run_chain<false, false>);
    lowering_.launch(kernel, {dim3(card.multiprocessors), kChainThreads, card.shared_bytes, true}, chain);
  }

 private:
  Lowering& lowering_;
  Post post_;
  std::vector<ChainStep> steps_;
  const Attention* last_attention_ = nullptr;
  int area_bytes_ = 0, largest_piece_ = 0;
  bool one_token_ = true, rich_ = false;
  bool got_mail_ = false;  // the step that was linked last
};

}  // namespace

void lower_chain(std::span<const Step> steps, Lowering& lowering) {
  ChainBuilder builder(steps.size(), lowering);
  for (size_t i = 0; i < steps.size(); ++i) {
    std::visit(
        [&](const auto& step) {
          if constexpr (requires { builder.describe(i, step); }) builder.describe(i, step);
        },
        steps[i]);
    if (i > 0) builder.link(i, steps[i - 1], steps[i]);
  }
  builder.launch();
}

void lower_lone_tokens(const AttentionStep& step, Lowering& lowering) {
  ChainBuilder builder(1, lowering);
  builder.describe(0, step, true);
  builder.launch();
}

}  // namespace skerry::cuda
