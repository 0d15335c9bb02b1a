#pragma once

#include <cstddef>
#include <cstdint>
#include <utility>

// A template comes with a model file, so it is a stranger's program. These limits bound its time, memory and stack.
namespace skerry::jinja {

inline constexpr size_t kMaxSourceBytes = size_t{4} << 20;
inline constexpr size_t kMaxStringBytes = size_t{64} << 20;
inline constexpr size_t kMaxMemoryBytes = size_t{256} << 20;
inline constexpr int kMaxNesting = 1000;      // of calls, statements and expressions together
inline constexpr int kMaxValueDepth = 200;    // of lists and mappings in one another
inline constexpr int64_t kMaxRange = 100000;  // as in Jinja2's sandbox

// While it lives, limits the work and the memory of the templates on this thread. A step is about one operation, or
// the copying of a few hundred bytes.
class Budget {
 public:
  explicit Budget(int64_t steps);
  ~Budget();
  Budget(const Budget&) = delete;
  Budget& operator=(const Budget&) = delete;
};

void spend_steps(size_t steps);
void spend_bytes(size_t bytes);

// Counts one level of recursion.
class Nesting {
 public:
  Nesting();
  ~Nesting();
  Nesting(const Nesting&) = delete;
  Nesting& operator=(const Nesting&) = delete;
};

// Counts its owner's memory against the budget.
class Reservation {
 public:
  Reservation() = default;
  explicit Reservation(size_t bytes) { grow(bytes); }
  Reservation(const Reservation& other) : Reservation(other.bytes_) {}
  Reservation(Reservation&& other) noexcept : bytes_(std::exchange(other.bytes_, 0)) {}
  Reservation& operator=(Reservation other) noexcept {
    std::swap(bytes_, other.bytes_);
    return *this;
  }
  ~Reservation();

  void grow(size_t bytes);

 private:
  size_t bytes_ = 0;
};

}  // namespace skerry::jinja
