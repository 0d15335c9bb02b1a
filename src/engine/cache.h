// The variables that hold what a model remembers of all its sequences.
#pragma once

#include <span>
#include <vector>

#include "engine/engine.h"
#include "models/model.h"

namespace skerry {

// Room for recurrent state and windows, whose size does not follow a sequence's length.
struct StateCounts {
  int sequences = 1;  // that run at once with full windows. Shorter ones take less of the windows' pages
  int snapshots = 0;
};

struct CacheLayout {
  // No option is 0 any more.
  CacheLayout(const ModelSpec& spec, const EngineOptions& options, StateCounts counts);

  // Whether a sequence can only be taken up again from a snapshot.
  bool needs_snapshots() const { return window > 0 || slots > 0; }

  StateCounts counts;
  int pages, pages_per_sequence;
  int slots = 0;        // of recurrent state
  int spare_slots = 0;  // the last of those, in which as many sequences can try drafts

  // Windows up to this long have pages of their own. It is 0 where those would be no fewer than the others.
  int window = 0, window_pages = 0;
  int pages_per_window = 0;  // the most that a sequence holds while it decodes
};

class Cache {
 public:
  Cache(const ModelSpec& spec, const EngineOptions& options, StateCounts counts = {});

  const CacheLayout& layout() const { return layout_; }
  const std::vector<Weight>& variables() const { return variables_; }
  size_t bytes(const DeviceInfo& device) const;
  size_t bytes(const DeviceInfo& device, size_t state) const;

  // The most that one more running sequence or snapshot takes.
  static size_t bytes_per_state(const ModelSpec& spec, EngineOptions options, const DeviceInfo& device);

  // Gives the batch its states. `window_table` and `slots` are absent where the layout has none.
  void use(Batch& batch, const Tensor& window_table, const Tensor& slots) const;

 private:
  CacheLayout layout_;
  std::vector<Weight> variables_;  // two for each state
  std::vector<bool> windowed_;     // for each state
};

size_t total_bytes(std::span<const Weight> variables);

}  // namespace skerry
