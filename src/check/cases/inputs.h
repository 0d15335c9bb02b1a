// A case that draws its tensors from Inputs is also run on strided views, on special values and with nothing in it.
#pragma once

#include "check/cases/cases.h"

namespace skerry::check {

class Inputs {
 public:
  enum class Variant { plain, strided, few_specials, many_specials, empty };

  Inputs(Scene& scene, Variant variant) : scene(scene), variant_(variant) {}

  // A size that the op allows to be zero.
  int64_t batch(int64_t size) const { return variant_ == Variant::empty ? 0 : size; }
  Shape batched(Shape shape) const;  // the same for a first axis

  Tensor values(const Shape& shape, float low = -1, float high = 1);
  Tensor given(const Shape& shape, std::vector<float> values);
  Tensor indices(const Shape& shape, int64_t low, int64_t end);

  Scene& scene;

 private:
  template <class T>
  Tensor lay_out(const Shape& shape, std::vector<T> values, T gap);

  Variant variant_;
};

// The cases of one op.
struct OpCases {
  using Build = std::function<Tensor(Inputs&)>;

  void add(std::string_view details, const Build& build) const;
  void add_plain(std::string_view details, const Build& build) const;  // for large ones

  Cases& cases;
  std::string_view op;
  Zeros zeros = Zeros::any_sign;
};

// Infinities, NaN and both zeros.
std::span<const float> special_values();

}  // namespace skerry::check
