#include "engine/state_pool.h"

#include <algorithm>
#include <numeric>
#include <utility>

#include "base/math.h"

namespace skerry {
namespace {

constexpr int32_t kNone = HeldState::kNone;

std::vector<int32_t> countdown(int count) {
  std::vector<int32_t> numbers(count);
  std::iota(numbers.rbegin(), numbers.rend(), 0);
  return numbers;
}

int32_t take_last(std::vector<int32_t>& free) {
  require(!free.empty(), "the scheduler has run more sequences than there is state for");
  const int32_t last = free.back();
  free.pop_back();
  return last;
}

int32_t page_before(const PageList& pages, int position) { return pages[(position - 1) / kPageTokens]; }

}  // namespace

StatePool::StatePool(const CacheLayout& layout, PagePool& pool)
    : window_(layout.window),
      pool_(pool),
      snapshots_(layout.needs_snapshots() ? layout.counts.snapshots : 0),
      free_slots_(countdown(layout.slots - layout.spare_slots)),
      free_pages_(countdown(layout.window_pages)),
      page_users_(layout.window_pages) {
  for (Snapshot& snapshot : snapshots_) {
    snapshot.slot = layout.slots > 0 ? take_last(free_slots_) : kNone;
    snapshot.window_pages.reserve(layout.pages_per_window);
  }
  if (layout.slots == 0) free_slots_.assign(EngineOptions::kMaxSequences, kNone);
}

int StatePool::first_seen_page(int position) const { return std::max(position + 1 - window_, 0) / kPageTokens; }

void StatePool::resume(const PageList& pages, int position, HeldState& held) {
  held.from = held.to = take_last(free_slots_);
  if (position == 0 || snapshots_.empty()) return;
  const int32_t index = pool_.snapshot(page_before(pages, position));
  Snapshot& snapshot = snapshots_[index];
  if (window_ > 0) {
    held.first_page = first_seen_page(position);
    held.window_pages.assign(held.first_page, 0);
    held.window_pages.insert(held.window_pages.end(), snapshot.window_pages.begin(), snapshot.window_pages.end());
    for (const int32_t page : snapshot.window_pages) ++page_users_[page];
  }
  if (position % kPageTokens == 0) return lend(index, held);
  // The sequence will write the rest of this page, so it is the snapshot's last user.
  std::swap(held.to, snapshot.slot);
  held.from = held.to;
  drop(index);
}

void StatePool::extend(int end, HeldState& held) {
  while (window_ > 0 && std::ssize(held.window_pages) * kPageTokens < end) {
    ++page_users_[held.window_pages.emplace_back(take_last(free_pages_))];
  }
}

void StatePool::settle(HeldState& held) {
  if (held.lender != kNone) --snapshots_[std::exchange(held.lender, kNone)].borrowers;
  held.from = held.to;
}

void StatePool::lend(int32_t index, HeldState& held) {
  Snapshot& snapshot = snapshots_[index];
  snapshot.last_use = ++clock_;
  if (snapshot.slot == kNone) return;
  ++snapshot.borrowers;
  held.lender = index;
  held.from = snapshot.slot;
}

// The PagePool forgets a page's snapshot when it needs the page for other tokens.
bool StatePool::is_live(int32_t index) const {
  return snapshots_[index].page != kNone && pool_.snapshot(snapshots_[index].page) == index;
}

int32_t StatePool::find_unneeded() const {
  int32_t oldest = kNone;
  for (int32_t index = 0; index < std::ssize(snapshots_); ++index) {
    if (snapshots_[index].borrowers > 0) continue;
    if (!is_live(index)) return index;
    if (oldest == kNone || snapshots_[index].last_use < snapshots_[oldest].last_use) oldest = index;
  }
  return oldest;
}

void StatePool::save(const PageList& pages, int position, HeldState& held) {
  if (position == 0 || pool_.snapshot(page_before(pages, position)) != kNone) return;
  const int32_t index = find_unneeded();
  if (index == kNone) return;
  drop(index);
  Snapshot& snapshot = snapshots_[index];
  snapshot.page = page_before(pages, position);
  pool_.set_snapshot(snapshot.page, index);
  if (window_ > 0) {
    snapshot.window_pages.assign(held.window_pages.begin() + first_seen_page(position),
                                 held.window_pages.begin() + divide_up(position, kPageTokens));
    for (const int32_t page : snapshot.window_pages) ++page_users_[page];
  }
  std::swap(held.to, snapshot.slot);
  lend(index, held);
}

void StatePool::drop(int32_t index) {
  Snapshot& snapshot = snapshots_[index];
  if (is_live(index)) pool_.set_snapshot(snapshot.page, kNone);
  snapshot.page = kNone;
  for (const int32_t page : snapshot.window_pages) let_go(page);
  snapshot.window_pages.clear();
}

void StatePool::let_go(int32_t window_page) {
  if (--page_users_[window_page] == 0) free_pages_.push_back(window_page);
}

void StatePool::slide(int position, HeldState& held) {
  while (window_ > 0 && held.first_page < first_seen_page(position)) let_go(held.window_pages[held.first_page++]);
}

void StatePool::release(HeldState& held) {
  settle(held);
  free_slots_.push_back(held.to);
  for (const int32_t page : std::span(held.window_pages).subspan(held.first_page)) let_go(page);
  held.window_pages.clear();
  held.first_page = 0;
}

}  // namespace skerry
