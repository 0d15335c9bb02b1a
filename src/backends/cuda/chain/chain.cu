// Describes a chain's steps, and lays out its mailboxes and shared memory.
#include <algorithm>
#include <tuple>

#include "backends/cuda/chain/division.cuh"
#include "backends/cuda/chain/kernel.cuh"

namespace skerry::cuda {
namespace {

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

// In the order of Link::mailable().
std::vector<const float**> mailable(ChainStep& step) {
  Heads* heads = step.attention.a.inputs;
  DeltaNet& net = step.delta_net;
  if (step.kind == ChainStep::Kind::attention) return {&heads[0].data, &heads[1].data, &heads[2].data};
  if (step.kind == ChainStep::Kind::delta_net) return {&net.x.data, &net.decay.data, &net.beta.data, &net.gate.data};
  if (step.kind == ChainStep::Kind::rowwise) return {&step.rowwise.x.data};
  Route& route = step.matvec.experts.route;
  return {route.tokens > 0 ? &route.logits : &step.matvec.input.x};
}

class ChainBuilder {
 public:
  ChainBuilder(size_t count, Lowering& lowering)
      : lowering_(lowering), post_(lowering), steps_(count, ChainStep{.matvec = {}}) {}

  template <class Kind>
    requires std::same_as<Kind, MatmulStep> || std::same_as<Kind, ExpertsStep>
  void describe(int index, const Kind& step) {
    Matvec& m = steps_[index].matvec = matvec_of(step, lowering_);
    m.grids.upload(m.outputs, lowering_);
    rich_ |= m.grids.bytes != 0;
    twins_ |= m.twins;
    if (m.chunks.value > 1) post_.assign(m.partials, size_t{1} * m.chunks.value * m.partial_size, index);
    area_bytes_ = std::max(area_bytes_, area_bytes(m.area, m.input.tokens));
    for (const Matvec::Part& part : m.parts)
      largest_piece_ = std::max(largest_piece_, part.unit_bytes * part.piece_units);
    tokens_ = std::max(tokens_, m.input.tokens);
  }

  template <class Kind>
  void describe(int, const Kind& step) {
    fail("{} cannot be part of a chain", label(step));
  }

  void describe(int index, const RowStep& step) {
    describe_rows(index, step.inputs[0], step.inputs[1], step.inputs[2], step.out);
    steps_[index].rowwise.epsilon = std::get<portable::AddNormed>(step.op).epsilon;
  }

  void describe(int index, const MapStep& step) { describe_rows(index, step.inputs[1], {}, step.inputs[0], step.out); }

  void describe(int index, const DeltaNetStep& step) {
    steps_[index].kind = ChainStep::Kind::delta_net;
    steps_[index].delta_net = delta_net_of(step, lowering_);
    area_bytes_ = std::max<int>(area_bytes_, sizeof(LearnerShared));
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
    p.items = Divisor::of(items);
    if (p.max_splits > 1) post_.assign(p.partials, p.slots * p.partial_heads * (columns + 4), index);

    const auto geometry = [](const Attention& a) {
      return std::tie(a.positions, a.sequences, a.page_table, a.tokens, a.heads, a.kv_heads, a.size, a.page_shift,
                      a.table_width, a.window, a.horizons, a.stores);
    };
    p.same_stretches = p.slots <= blocks && last_attention_ != nullptr && geometry(*last_attention_) == geometry(p.a);
    last_attention_ = &p.a;
    largest_piece_ = std::max({largest_piece_, p.piece_bytes[0], p.piece_bytes[1]});
    // As many pairs of heads as have a thread for each four columns, and take a fair share of the memory.
    const auto bytes = [&](int heads) {
      return visit_head_size(p.a.size, [&](auto size) { return AttentionArea<size()>::bytes(heads); });
    };
    p.joined_heads = std::min(round_up(p.partial_heads, 2), kWorkerThreads * 4 / columns / 2 * 2);
    while (p.joined_heads > 2 && bytes(p.joined_heads) > lowering_.card().shared_bytes * 3 / 10) p.joined_heads -= 2;
    area_bytes_ = std::max(area_bytes_, bytes(p.joined_heads));
  }

  void add(std::span<const Link> links, int index, int time_index) {
    const Link& link = links[index];
    std::visit([&](const auto& step) { describe(index, step); }, *link.step);
    ChainStep& step = steps_[index];
    step.time_index = time_index;
    step.finished_before = link.places ? index - 1 : index;
    if (link.route != nullptr) {
      step.matvec.experts.route = Route::of(*link.route, lowering_);
      step.matvec.experts.steps_routed = index + 1;
      rich_ = true;
    }
    if (!link.gets_mail()) return;
    Mailbox& mailbox = steps_[index - 1].sent;
    post_.assign(mailbox, links[index - 1].mailed_elements(), index - 1);
    const std::vector<const float**> inputs = mailable(step);
    for (size_t i = 0; i < link.places->size(); ++i) *inputs[i] = mailbox.values + (*link.places)[i];
  }

  void launch() {
    post_.close();
    for (size_t i = 1; i < steps_.size(); ++i) steps_[i].received = steps_[i - 1].sent;
    const Card& card = lowering_.card();
    uint32_t* counts = lowering_.table(std::vector<uint32_t>(2));
    Chain chain{lowering_.table(steps_),
                counts,
                counts + 1,
                lowering_.step_times(),
                static_cast<int32_t>(steps_.size()),
                twins_};
    chain.area_bytes = round_up(area_bytes_, 128);
    chain.ring_bytes = (card.shared_bytes - sizeof(ChainShared) - chain.area_bytes) / kWorkers / 128 * 128;
    require(chain.ring_bytes >= largest_piece_, "this GPU has too little shared memory: {} bytes a block",
            card.shared_bytes);
    chain.prefetch_cycles = kPrefetchBytes * card.multiprocessors / card.bytes_per_cycle * 3 / 4;
    auto kernel = rich_ ? run_chain<1, true> : run_chain<1, false>;
    if (tokens_ > 1) kernel = rich_ ? run_chain<kGroupTokens, true> : run_chain<kGroupTokens, false>;
    if (tokens_ > kGroupTokens) kernel = rich_ ? run_chain<kChainTokens, true> : run_chain<kChainTokens, false>;
    lowering_.launch(kernel, {dim3(card.multiprocessors), kChainThreads, card.shared_bytes, true, 1 << chain.twins},
                     chain);
  }

 private:
  void describe_rows(int index, const Operand& x, const Operand& weight, const Operand& other, const Operand& out) {
    const auto rows = [&](const Operand& operand) {
      return Rowwise::Rows{lowering_.address<float>(operand), static_cast<int32_t>(operand ? operand.strides[0] : 0)};
    };
    steps_[index].kind = ChainStep::Kind::rowwise;
    steps_[index].rowwise = {rows(x),
                             rows(weight),
                             rows(other),
                             lowering_.address<float>(out),
                             static_cast<int32_t>(out.shape[0]),
                             static_cast<int32_t>(out.shape[1])};
    area_bytes_ = std::max<int>(area_bytes_, kWorkers * sizeof(float));
    rich_ = true;
  }

  Lowering& lowering_;
  Post post_;
  std::vector<ChainStep> steps_;
  const Attention* last_attention_ = nullptr;
  int area_bytes_ = 0, largest_piece_ = 0, twins_ = 0;
  int tokens_ = 1;  // the most that a matvec has
  bool rich_ = false;
};

}  // namespace

void lower_chain(std::span<const Step> steps, Lowering& lowering) {
  const std::vector<Link> links = link_steps(steps);
  ChainBuilder builder(links.size(), lowering);
  for (size_t i = 0; i < links.size(); ++i) builder.add(links, i, links[i].step - steps.data());
  builder.launch();
}

void lower_lone_tokens(const AttentionStep& step, Lowering& lowering) {
  ChainBuilder builder(1, lowering);
  builder.describe(0, step, true);
  builder.launch();
}

}  // namespace skerry::cuda
