// Bounds the memory that all requests hold together, by an estimate for each that errs on the high side.
#pragma once

#include <cstddef>
#include <mutex>
#include <string_view>

namespace skerry::server {

class MemoryBudget {
 public:
  explicit MemoryBudget(size_t limit) : limit_(limit) {}

 private:
  friend class MemoryClaim;

  std::mutex mutex_;
  size_t limit_, claimed_ = 0;
};

// One request's share, until it is destroyed. It counts for at most three quarters of the budget, so that the largest
// request can run, and small ones beside it.
class MemoryClaim {
 public:
  static constexpr size_t kValueBytes = 256;  // a JSON value, with its copies and the spare room in its array

  explicit MemoryClaim(MemoryBudget& budget) : budget_(budget) {}
  MemoryClaim(const MemoryClaim&) = delete;
  ~MemoryClaim();

  // Where there is no room, these give the whole share back and throw an HttpError.
  void add(size_t bytes);
  void add_body(std::string_view piece);
  // Tokenizing may take many times the body's size, but only briefly. Turning it off cannot fail.
  void set_tokenizing(bool tokenizing);

 private:
  void settle();

  MemoryBudget& budget_;
  size_t body_bytes_ = 0, values_ = 0, other_bytes_ = 0, counted_ = 0;
  bool tokenizing_ = false;
};

}  // namespace skerry::server
