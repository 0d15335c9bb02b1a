#include "plan/shares/ranges.h"

#include <algorithm>

#include "base/math.h"

namespace skerry {

void Ranges::add(int64_t begin, int64_t end) {
  if (begin >= end) return;
  auto next = ends_.upper_bound(end);
  while (next != ends_.begin() && std::prev(next)->second >= begin) {
    begin = std::min(begin, std::prev(next)->first);
    end = std::max(end, std::prev(next)->second);
    next = ends_.erase(std::prev(next));
  }
  ends_[begin] = end;
}

void Ranges::add(const Ranges& other) {
  for (const auto& [begin, end] : other) add(begin, end);
}

int64_t Ranges::count() const {
  int64_t count = 0;
  for (const auto& [begin, end] : ends_) count += end - begin;
  return count;
}

Ranges Ranges::widened(int64_t size, int64_t offset) const {
  Ranges result;
  for (const auto& [begin, end] : ends_) result.add(offset + begin * size, offset + end * size);
  return result;
}

Ranges Ranges::groups(int64_t size) const {
  Ranges result;
  for (const auto& [begin, end] : ends_) result.add(begin / size, divide_up(end, size));
  return result;
}

Ranges Ranges::repeated(int64_t period, int64_t times) const {
  Ranges result;
  for (int64_t i = 0; i < times; ++i) result.add(widened(1, i * period));
  return result;
}

Ranges Ranges::within(const Ranges& larger) const {
  Ranges result;
  int64_t before = 0;
  for (const auto& [first, last] : larger) {
    for (const auto& [begin, end] : ends_) {
      result.add(before + std::max(begin, first) - first, before + std::min(end, last) - first);
    }
    before += last - first;
  }
  return result;
}

}  // namespace skerry
