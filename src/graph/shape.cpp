#include "graph/shape.h"

#include <fmt/ranges.h>

#include <algorithm>
#include <functional>
#include <numeric>

#include "base/error.h"

namespace skerry {

Shape::Shape(std::span<const int64_t> sizes) : rank_(static_cast<int>(sizes.size())) {
  require(rank_ <= portable::kMaxRank, "a tensor has at most {} axes, got {}", portable::kMaxRank, rank_);
  std::ranges::copy(sizes, sizes_.begin());
}

int64_t Shape::elements() const { return std::accumulate(begin(), end(), int64_t{1}, std::multiplies()); }

int64_t Shape::rows() const {
  return rank_ == 0 ? 1 : std::accumulate(begin(), end() - 1, int64_t{1}, std::multiplies());
}

Shape Shape::appended(int64_t size) const {
  std::array<int64_t, portable::kMaxRank + 1> sizes{};
  *std::copy(begin(), end(), sizes.begin()) = size;
  return Shape(std::span(sizes).first(rank_ + 1));
}

portable::Coord Shape::padded(int64_t fill) const {
  portable::Coord coord{{fill, fill, fill, fill}};
  std::copy(begin(), end(), coord.axis + portable::kMaxRank - rank_);
  return coord;
}

Strides dense_strides(const Shape& shape) {
  Strides strides = shape;
  int64_t step = 1;
  for (int axis = shape.rank() - 1; axis >= 0; --axis) {
    strides[axis] = step;
    step *= shape[axis];
  }
  return strides;
}

std::string format_as(const Shape& shape) { return fmt::format("[{}]", fmt::join(shape.begin(), shape.end(), ", ")); }

}  // namespace skerry
