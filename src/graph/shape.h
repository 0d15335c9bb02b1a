#pragma once

#include <array>
#include <cstdint>
#include <initializer_list>
#include <span>
#include <string>

#include "portable/op.h"

namespace skerry {

// Up to four sizes, outermost first as in NumPy. A negative axis counts from the end.
class Shape {
 public:
  Shape() = default;
  Shape(std::initializer_list<int64_t> sizes) : Shape(std::span(sizes.begin(), sizes.size())) {}
  explicit Shape(std::span<const int64_t> sizes);

  int rank() const { return rank_; }
  int64_t operator[](int axis) const { return sizes_[axis < 0 ? axis + rank_ : axis]; }
  int64_t& operator[](int axis) { return sizes_[axis < 0 ? axis + rank_ : axis]; }
  const int64_t* begin() const { return sizes_.data(); }
  const int64_t* end() const { return sizes_.data() + rank_; }
  bool operator==(const Shape&) const = default;

  int64_t elements() const;
  int64_t rows() const;  // the product of all sizes but the last

  Shape appended(int64_t size) const;  // with a new last axis

  // Aligned to the last axis, with `fill` in the axes that this shape lacks.
  portable::Coord padded(int64_t fill) const;

 private:
  std::array<int64_t, portable::kMaxRank> sizes_{};
  int rank_ = 0;
};

// Steps in elements, one for each axis.
using Strides = Shape;

Strides dense_strides(const Shape& shape);
std::string format_as(const Shape& shape);  // "[2, 3]"

}  // namespace skerry
