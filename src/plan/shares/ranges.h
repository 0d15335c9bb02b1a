#pragma once

#include <cstdint>
#include <map>

namespace skerry {

// A set of indices, held as the fewest runs.
class Ranges {
 public:
  Ranges() = default;
  Ranges(int64_t begin, int64_t end) { add(begin, end); }

  void add(int64_t begin, int64_t end);
  void add(const Ranges& other);

  int64_t count() const;
  bool empty() const { return ends_.empty(); }
  bool operator==(const Ranges&) const = default;
  bool operator<(const Ranges& other) const { return ends_ < other.ends_; }

  // Each run is a pair: its first index, and the one after its last.
  auto begin() const { return ends_.begin(); }
  auto end() const { return ends_.end(); }

  // Index i becomes the `size` indices from offset + i * size on.
  Ranges widened(int64_t size, int64_t offset = 0) const;
  // The groups of `size` indices that hold any of these.
  Ranges groups(int64_t size) const;
  // These, and the same again after each period, `times` in all.
  Ranges repeated(int64_t period, int64_t times) const;
  // Where these come among the indices of a larger set.
  Ranges within(const Ranges& larger) const;

 private:
  std::map<int64_t, int64_t> ends_;  // by where each run begins
};

}  // namespace skerry
