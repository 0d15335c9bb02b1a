// Keeps track of the cache's pages, and of the tokens that each holds. Pages form a tree in which a page's parent
// holds the tokens before it, so that a sequence can find and share its longest known prefix. A page that no
// sequence uses stays in the tree until its room is needed, the least recently used first.
#pragma once

#include <array>
#include <cstdint>
#include <span>
#include <vector>

namespace skerry {

inline constexpr int kPageTokens = 64;

using PageList = std::vector<int32_t>;  // a sequence's pages, in order

class PagePool {
 public:
  // With `needs_snapshots`, a prefix is of use only if it ends at one.
  PagePool(int pages, bool needs_snapshots);

  // Fills an empty list with pages for all of `tokens`, and gives how many tokens they hold already: at most
  // `reusable`. Gives -1, and changes nothing, unless `spare` pages would be left over.
  int acquire(std::span<const int32_t> tokens, int reusable, int spare, PageList& list);

  // Appends an empty page, if there is one to be had.
  bool grow(PageList& list);

  // Notes that the cache now holds `tokens`, from the position `start` on.
  void record(const PageList& list, int start, std::span<const int32_t> tokens);

  void release(PageList& list);

  // How many of these tokens are in the tree. It changes nothing but last_known().
  int known(std::span<const int32_t> tokens) { return longest_prefix(tokens), known_; }

  // How many of the tokens that the last acquire() could reuse were in the tree, with a snapshot or without.
  int last_known() const { return known_; }

  // Names the state after the page's last token, or is -1. The page loses it when it is used for other tokens.
  int32_t snapshot(int32_t page) const { return pages_[page].snapshot; }
  void set_snapshot(int32_t page, int32_t snapshot) { pages_[page].snapshot = snapshot; }

 private:
  static constexpr int32_t kNone = -1;

  // Lists run through the pages themselves, so that decoding allocates nothing.
  struct Links {
    int32_t previous = kNone, next = kNone;
  };
  struct List {
    int32_t first = kNone, last = kNone;
  };
  struct Page {
    std::array<int32_t, kPageTokens> tokens;
    int filled = 0, users = 0;
    int32_t parent = kNone, snapshot = kNone;
    List children;
    Links sibling, queue;
  };
  struct Match {
    int32_t page;  // the last one
    int tokens;
  };

  Match longest_prefix(std::span<const int32_t> tokens);
  void use(int32_t page);
  void append(List& list, Links Page::* links, int32_t page);
  void remove(List& list, Links Page::* links, int32_t page);

  std::vector<Page> pages_;  // and one more, the root
  int32_t root_;
  List empty_, idle_;  // idle pages are oldest first, and a page is never older than its children
  int available_;      // in those two lists
  std::vector<Match> pending_;
  bool needs_snapshots_;
  int known_ = 0;
};

}  // namespace skerry
