#include "check/cases/paging.h"

#include <fmt/format.h>

#include <algorithm>

#include "base/math.h"

namespace skerry::check {
namespace {

constexpr int64_t kStoreBatch = 512;

}  // namespace

std::string describe(const std::vector<Segment>& segments) {
  if (segments.size() > 8) return fmt::format("{} sequences", segments.size());
  std::string text;
  for (const auto& [depth, tokens] : segments) {
    text += text.empty() ? "" : ",";
    text += depth == Segment::kPadding ? fmt::format("pad {}", tokens) : fmt::format("{}+{}", depth, tokens);
  }
  return text;
}

Paging::Paging(Scene& scene, const CacheShape& shape, std::vector<Segment> segments, int runs)
    : scene_(scene), shape_(shape), segments_(std::move(segments)) {
  std::vector<int64_t> needs;
  for (const auto& [depth, tokens] : segments_) {
    needs.push_back(depth == Segment::kPadding ? 0 : divide_up(depth + tokens * runs, shape.page_size));
    pages_ += needs.back();
    table_width_ = std::max(table_width_, needs.back() + 1);
  }
  // Entries past a sequence's end name the one page that stays stale. Rows run backwards, so that a kernel cannot
  // take a token's place in the batch for its row.
  const std::vector<int32_t> order = scene.random.permutation(pages_);
  page_table_.assign(segments_.size() * table_width_, order.back());
  auto next = order.begin();
  for (size_t i = 0; i < needs.size(); next += needs[i++]) {
    std::copy_n(next, needs[i], &page_table_[(needs.size() - 1 - i) * table_width_]);
  }
}

void Paging::Tokens::append(int32_t sequence, int32_t first, int64_t count) {
  for (int32_t i = 0; i < count; ++i) {
    positions.push_back(first == Segment::kPadding ? -1 : first + i);
    sequences.push_back(first == Segment::kPadding ? 0 : sequence);
  }
}

// A window of 1 keeps the reference's share of this cheap.
void Paging::store(const Cache& cache, Tokens tokens, const Tensor& page_table,
                   const std::function<void(const Tensor&, const Tensor&, bool)>& set_values) {
  const int64_t total = std::ssize(tokens.positions), count = std::min(total, kStoreBatch);
  tokens.append(0, Segment::kPadding, round_up(total, count) - total);
  Graph& graph = scene_.graph();
  const Shape heads{count, shape_.kv_heads, shape_.size};
  const Tensor k = graph.input(Type::F32, heads), v = graph.input(Type::F32, heads);
  const PagedBatch batch{graph.input(Type::I32, {count}), graph.input(Type::I32, {count}), page_table};
  attention(k, k, v, cache.in(graph), batch, {.window = 1});

  for (int64_t start = 0; start < total; start += count) {
    if (start > 0) scene_.next_run();
    const auto part = [&](const auto& all) { return std::vector(all.begin() + start, all.begin() + start + count); };
    scene_.set(batch.positions, part(tokens.positions));
    scene_.set(batch.sequences, part(tokens.sequences));
    set_values(k, v, start == 0);
  }
  scene_.next_stage();
}

Paging::Cache Paging::add_cache(float stale) {
  const Shape shape{pages_, shape_.kv_heads, shape_.page_size, shape_.size};
  const auto variable = [&](const char* name, Type type) {
    return std::make_shared<Variable>(Variable{name, type, shape, Use::cache});
  };
  Cache cache{variable("keys", shape_.keys), variable("values", shape_.values)};
  Tokens every_slot;
  every_slot.append(0, 0, pages_ * shape_.page_size);
  store(cache, std::move(every_slot), scene_.input({1, pages_}, scene_.random.permutation(pages_)),
        [&](const Tensor& k, const Tensor& v, bool first_run) {
          if (!first_run) return;
          for (const Tensor& x : {k, v}) scene_.set(x, std::vector(x.shape().elements(), stale));
        });
  return cache;
}

void Paging::store_past(const Cache& cache, float lowest_value, float highest_value) {
  Tokens past;
  for (int32_t i = 0; i < std::ssize(segments_); ++i) past.append(std::ssize(segments_) - 1 - i, 0, segments_[i].depth);
  if (past.positions.empty()) return;
  store(cache, std::move(past), add_page_table(), [&](const Tensor& k, const Tensor& v, bool) {
    scene_.set(k, scene_.random.uniform(k.shape().elements(), -1, 1));
    scene_.set(v, scene_.random.uniform(v.shape().elements(), lowest_value, highest_value));
  });
}

Tensor Paging::add_page_table() { return scene_.input({std::ssize(segments_), table_width_}, page_table_); }

Paging::Tokens Paging::current_tokens() const {
  Tokens tokens;
  for (int32_t i = 0; i < std::ssize(segments_); ++i) {
    tokens.append(std::ssize(segments_) - 1 - i, segments_[i].depth, segments_[i].tokens);
  }
  return tokens;
}

int64_t Paging::tokens() const { return std::ssize(current_tokens().positions); }

std::vector<int32_t> Paging::horizons() const {
  std::vector<int32_t> all;
  for (const auto& [depth, tokens] : segments_) {
    for (int32_t at = depth; at < depth + tokens; ++at) {
      all.push_back(depth == Segment::kPadding ? -1 : std::min(round_up(at + 1, reach_), depth + tokens) - 1);
    }
  }
  return all;
}

PagedBatch Paging::add_batch(int32_t reach) {
  reach_ = reach;
  const Tokens now = current_tokens();
  PagedBatch batch{scene_.input({tokens()}, now.positions), scene_.input({tokens()}, now.sequences), add_page_table()};
  if (reach > 0) batch.horizons = scene_.input({tokens()}, horizons());
  return batch;
}

void Paging::drop_pages_before(int32_t window) {
  for (size_t i = 0; i < segments_.size(); ++i) {
    const int64_t dropped = std::max(0, segments_[i].depth + 1 - window) / shape_.page_size;
    std::fill_n(&page_table_[(segments_.size() - 1 - i) * table_width_], dropped, page_table_.back());
  }
}

void Paging::advance(const PagedBatch& batch) {
  for (Segment& segment : segments_) {
    if (segment.depth != Segment::kPadding) segment.depth += segment.tokens;
  }
  scene_.set(batch.positions, current_tokens().positions);
  if (batch.horizons) scene_.set(batch.horizons, horizons());
}

}  // namespace skerry::check
