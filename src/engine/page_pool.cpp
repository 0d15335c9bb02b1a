#include "engine/page_pool.h"

#include <algorithm>

#include "base/math.h"

namespace skerry {

PagePool::PagePool(int pages, bool needs_snapshots)
    : pages_(pages + 1), root_(pages), available_(pages), needs_snapshots_(needs_snapshots) {
  for (int32_t page = 0; page < pages; ++page) append(empty_, &Page::queue, page);
  pending_.reserve(pages_.size());
}

void PagePool::append(List& list, Links Page::* links, int32_t page) {
  pages_[page].*links = {list.last, kNone};
  (list.last == kNone ? list.first : (pages_[list.last].*links).next) = page;
  list.last = page;
}

void PagePool::remove(List& list, Links Page::* links, int32_t page) {
  const auto [previous, next] = pages_[page].*links;
  (previous == kNone ? list.first : (pages_[previous].*links).next) = next;
  (next == kNone ? list.last : (pages_[next].*links).previous) = previous;
}

// Siblings may hold the same tokens, when their sequences ran together, so the search follows every match.
PagePool::Match PagePool::longest_prefix(std::span<const int32_t> tokens) {
  Match best{root_, 0};
  pending_.assign(1, best);
  known_ = 0;
  while (!pending_.empty()) {
    const Match at = pending_.back();
    pending_.pop_back();
    for (int32_t child = pages_[at.page].children.first; child != kNone; child = pages_[child].sibling.next) {
      const Page& page = pages_[child];
      const auto held = std::span(page.tokens).first(page.filled);
      const int same = std::ranges::mismatch(held, tokens.subspan(at.tokens)).in1 - held.begin();
      const Match match{child, at.tokens + same};
      if (same == kPageTokens) pending_.push_back(match);
      // To use part of a page is to overwrite the rest, so nothing may depend on that, and it must be the smaller part.
      const bool can_take = page.users == 0 && page.children.first == kNone && 2 * same >= page.filled;
      const bool can_resume = !needs_snapshots_ || (page.snapshot != kNone && same == page.filled);
      known_ = std::max(known_, match.tokens);
      if ((same == kPageTokens || can_take) && can_resume && match.tokens > best.tokens) best = match;
    }
  }
  return best;
}

void PagePool::use(int32_t page) {
  if (pages_[page].users++ > 0) return;
  remove(pages_[page].filled == 0 ? empty_ : idle_, &Page::queue, page);
  --available_;
}

int PagePool::acquire(std::span<const int32_t> tokens, int reusable, int spare, PageList& list) {
  const Match match = longest_prefix(tokens.first(reusable));
  const int total = divide_up(tokens.size(), kPageTokens);
  int needed = total;
  for (int32_t page = match.page; page != root_; page = pages_[page].parent) needed -= pages_[page].users > 0 ? 1 : 0;
  if (needed + spare > available_) return -1;

  for (int32_t page = match.page; page != root_; page = pages_[page].parent) {
    use(page);
    list.push_back(page);
  }
  std::ranges::reverse(list);
  if (match.tokens % kPageTokens != 0) pages_[match.page].filled = match.tokens % kPageTokens;
  while (std::ssize(list) < total) grow(list);
  return match.tokens;
}

bool PagePool::grow(PageList& list) {
  if (available_ == 0) return false;
  const int32_t index = empty_.first != kNone ? empty_.first : idle_.first;
  use(index);
  Page& page = pages_[index];
  if (page.filled > 0) remove(pages_[page.parent].children, &Page::sibling, index);
  page.filled = 0;
  page.snapshot = kNone;
  page.parent = list.empty() ? root_ : list.back();
  list.push_back(index);
  return true;
}

void PagePool::record(const PageList& list, int start, std::span<const int32_t> tokens) {
  for (const int32_t token : tokens) {
    const int32_t index = list[start++ / kPageTokens];
    Page& page = pages_[index];
    if (page.filled == 0) append(pages_[page.parent].children, &Page::sibling, index);
    page.tokens[page.filled++] = token;
  }
}

void PagePool::release(PageList& list) {
  for (auto page = list.rbegin(); page != list.rend(); ++page) {
    if (--pages_[*page].users > 0) continue;
    append(pages_[*page].filled == 0 ? empty_ : idle_, &Page::queue, *page);
    ++available_;
  }
  list.clear();
}

}  // namespace skerry
