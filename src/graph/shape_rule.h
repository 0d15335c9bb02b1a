// What an op's shape() checks its inputs with. Each Error names the op.
#pragma once

#include <span>

#include "graph/checks.h"

namespace skerry {

class ShapeRule {
 public:
  ShapeRule(std::string_view op, std::span<const Tensor> inputs) : op_(op), inputs_(inputs) {}

  // These give an input's shape, once it has the type and fits the pattern, in which kAnySize may stand.
  Shape values(int input, std::string_view role, const Shape& pattern) const {
    return checked(input, role, Type::F32, pattern);
  }
  Shape indices(int input, std::string_view role, const Shape& pattern) const {
    return checked(input, role, Type::I32, pattern);
  }

  // Of the first input's type, which is F32 or I32.
  Shape elements(int input, std::string_view role, const Shape& pattern) const {
    return checked(input, role, inputs_[0].type(), pattern);
  }
  Shape elements(int input, std::string_view role) const { return elements(input, role, inputs_[input].shape()); }

  Shape sizes(const Shape& shape) const {
    check_sizes(op_, shape);
    return shape;
  }

  void has_axis(const Shape& shape, int axis) const { check_axis(op_, shape, axis); }

  void within(std::string_view what, int64_t value, int64_t low, int64_t high) const {
    require(value >= low && value <= high, "{} must be from {} to {}, got {}", what, low, high, value);
  }

  template <class... Args>
  void require(bool condition, fmt::string_view format, const Args&... arguments) const {
    if (!condition) fail("{}: {}", op_, fmt::vformat(format, fmt::make_format_args(arguments...)));
  }

 private:
  Shape checked(int input, std::string_view role, Type type, const Shape& pattern) const {
    check_tensor(op_, role, inputs_[input], type, pattern);
    return inputs_[input].shape();
  }

  std::string_view op_;
  std::span<const Tensor> inputs_;
};

}  // namespace skerry
