#include "check/cases/inputs.h"

#include <cmath>

#include "backends/reference/elements.h"

namespace skerry::check {
namespace {

void add_variant(const OpCases& of, const std::string& details, Inputs::Variant variant, const OpCases::Build& build) {
  of.cases.add(of.op, details, [=, zeros = of.zeros](Scene& s) {
    Inputs inputs(s, variant);
    s.expect(build(inputs), "out", zeros);
  });
}

}  // namespace

std::span<const float> special_values() {
  static constexpr float kValues[] = {HUGE_VALF, -HUGE_VALF, NAN, -0.0f, 0.0f};
  return kValues;
}

Shape Inputs::batched(Shape shape) const {
  if (shape.rank() > 0) shape[0] = batch(shape[0]);
  return shape;
}

// A strided view has its axes in reverse order, an offset, and a gap after each element.
template <class T>
Tensor Inputs::lay_out(const Shape& shape, std::vector<T> values, T gap) {
  if (variant_ != Variant::strided) return scene.input(shape, std::move(values));
  Strides strides = shape;
  for (int axis = 0; axis < shape.rank(); ++axis) strides[axis] = axis == 0 ? 2 : strides[axis - 1] * shape[axis - 1];
  std::vector<T> spaced(2 * values.size() + 1, gap);
  reference::for_each_element(shape, [&](int64_t index, portable::Coord where) {
    spaced[1 + portable::offset_of(where, strides.padded(0))] = values[index];
  });
  const Tensor all = scene.input({std::ssize(spaced)}, spaced);
  return broadcast(Tensor(scene.graph(), all.node(), all.type(), shape, strides, 1), shape);
}

Tensor Inputs::given(const Shape& shape, std::vector<float> values) {
  const std::span<const float> specials = special_values();
  const size_t count = variant_ == Variant::few_specials    ? specials.size()
                       : variant_ == Variant::many_specials ? specials.size() + values.size() / 3
                                                            : 0;
  for (size_t i = 0; i < count && !values.empty(); ++i) {
    values[scene.random.below(std::ssize(values))] = specials[i % specials.size()];
  }
  return lay_out(shape, std::move(values), NAN);
}

Tensor Inputs::values(const Shape& shape, float low, float high) {
  return given(shape, scene.random.uniform(shape.elements(), low, high));
}

Tensor Inputs::indices(const Shape& shape, int64_t low, int64_t end) {
  std::vector<int32_t> values(shape.elements());
  for (int32_t& value : values)
    value = static_cast<int32_t>(low + static_cast<int64_t>(scene.random.engine()() % (end - low)));
  return lay_out(shape, std::move(values), INT32_MIN);
}

void OpCases::add(std::string_view details, const Build& build) const {
  using enum Inputs::Variant;
  for (const auto& [variant, suffix] : {std::pair{plain, ""},
                                        {strided, ", strided"},
                                        {few_specials, ", a few special values"},
                                        {many_specials, ", many special values"},
                                        {empty, ", empty"}}) {
    add_variant(*this, std::string(details) + suffix, variant, build);
  }
}

void OpCases::add_plain(std::string_view details, const Build& build) const {
  add_variant(*this, std::string(details), Inputs::Variant::plain, build);
}

}  // namespace skerry::check
