// Keeps track of the state that a sequence overwrites as it goes: its slot of recurrent state, and its windows' pages.
// A snapshot keeps both as they were after the last token of one of the PagePool's pages. Nothing is copied for it: it
// shares the pages, and takes over the slot, from which the sequence's next step then moves to another.
#pragma once

#include <vector>

#include "engine/cache.h"
#include "engine/page_pool.h"

namespace skerry {

struct HeldState {
  static constexpr int32_t kNone = -1;

  PageList window_pages;  // by position, as a sequence's other pages are. Those before `first_page` are given up
  int first_page = 0;
  int32_t from = 0, to = 0;  // the slots that the next step reads and writes
  int32_t lender = kNone;    // the snapshot whose slot `from` is, unless it is `to`
};

// `pages` is always the sequence's list in the PagePool.
class StatePool {
 public:
  StatePool(const CacheLayout& layout, PagePool& pool);

  // Starts a sequence at the position that PagePool::acquire gave.
  void resume(const PageList& pages, int position, HeldState& held);

  // Finds window pages for the positions before `end`.
  void extend(int end, HeldState& held);

  // Notes that a step has run.
  void settle(HeldState& held);

  // Takes a snapshot, in place of the least recently used. Recurrent state must be at that very position.
  void save(const PageList& pages, int position, HeldState& held);

  // Gives up the pages that no token from `position` on can see.
  void slide(int position, HeldState& held);

  void release(HeldState& held);

 private:
  struct Snapshot {
    int32_t page = HeldState::kNone, slot = 0;
    PageList window_pages;
    int borrowers = 0;  // sequences that have yet to move on from its slot
    int64_t last_use = 0;
  };

  int first_seen_page(int position) const;
  bool is_live(int32_t snapshot) const;
  int32_t find_unneeded() const;
  void lend(int32_t snapshot, HeldState& held);
  void drop(int32_t snapshot);
  void let_go(int32_t window_page);

  int window_;
  PagePool& pool_;
  std::vector<Snapshot> snapshots_;
  std::vector<int32_t> free_slots_, free_pages_;  // the latest is taken first, so that others stay untouched
  std::vector<int> page_users_;
  int64_t clock_ = 0;
};

}  // namespace skerry
