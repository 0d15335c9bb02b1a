// Paged caches for cases, and the batches that go through them.
#pragma once

#include <memory>
#include <vector>

#include "check/scene.h"

namespace skerry::check {

// Adjacent tokens of a batch: the next ones of a sequence that holds `depth` already, or padding.
struct Segment {
  static constexpr int32_t kPadding = -1;
  int32_t depth, tokens;
};

// Such as "100+1,0+40,pad 3".
std::string describe(const std::vector<Segment>& segments);

struct CacheShape {
  int64_t kv_heads, size, page_size;
  Type keys = Type::F16, values = Type::F16;
};

// Gives each segment a sequence, on shuffled pages, with room for `runs` batches.
class Paging {
 public:
  Paging(Scene& scene, const CacheShape& shape, std::vector<Segment> segments, int runs);

  struct Cache {
    std::shared_ptr<Variable> keys, values;
    PagedCache in(Graph& graph) const { return {graph.variable(keys), graph.variable(values)}; }
  };

  // Each adds a stage. The first stores `stale` in every slot of a new cache. The second stores each sequence's past:
  // keys in -1 to 1, and values in the given range.
  Cache add_cache(float stale);
  void store_past(const Cache& cache, float lowest_value = -1, float highest_value = 1);

  int64_t tokens() const;
  // With a `reach`, a token sees on to the next multiple of that, as far as the batch has its sequence.
  PagedBatch add_batch(int32_t reach = 0);

  // From now on, the page table names the stale page wherever this window has left a page behind.
  void drop_pages_before(int32_t window);

  // Moves the batch on by one run, in the scene's current run.
  void advance(const PagedBatch& batch);

 private:
  struct Tokens {
    std::vector<int32_t> positions, sequences;
    void append(int32_t sequence, int32_t first, int64_t count);
  };

  Tokens current_tokens() const;
  std::vector<int32_t> horizons() const;
  Tensor add_page_table();
  void store(const Cache& cache, Tokens tokens, const Tensor& page_table,
             const std::function<void(const Tensor& k, const Tensor& v, bool first_run)>& set_values);

  Scene& scene_;
  CacheShape shape_;
  std::vector<Segment> segments_;
  int64_t pages_ = 1, table_width_ = 1;
  int32_t reach_ = 0;
  std::vector<int32_t> page_table_;
};

}  // namespace skerry::check
