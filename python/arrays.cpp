#include <algorithm>
#include <cstring>
#include <utility>

#include "base/bytes.h"
#include "bindings.h"

namespace skerry::python {
namespace {

constexpr nb::dlpack::dtype kHalf{static_cast<uint8_t>(nb::dlpack::dtype_code::Float), 16, 1};
constexpr nb::dlpack::dtype kBrainFloat{static_cast<uint8_t>(nb::dlpack::dtype_code::Bfloat), 16, 1};

template <class From, class To>
void copy_row(const std::byte* from, int64_t stride, int64_t count, std::byte* to) {
  if (std::is_same_v<From, To> && stride == 1) {
    std::memcpy(to, from, count * sizeof(To));
    return;
  }
  for (int64_t i = 0; i < count; ++i) {
    From value;
    std::memcpy(&value, from + i * stride * int64_t{sizeof value}, sizeof value);
    if constexpr (std::is_same_v<From, int64_t>) {
      require(std::in_range<To>(value), "an integer must fit in 32 bits, got {}", value);
    }
    const auto narrowed = static_cast<To>(value);
    std::memcpy(to + i * sizeof narrowed, &narrowed, sizeof narrowed);
  }
}

struct Conversion {
  nb::dlpack::dtype from;
  Type to;
  void (*copy)(const std::byte* from, int64_t stride, int64_t count, std::byte* to);
};

const Conversion& conversion_of(const Array& array) {
  static constexpr Conversion kConversions[] = {
      {nb::dtype<float>(), Type::F32, copy_row<float, float>},
      {nb::dtype<double>(), Type::F32, copy_row<double, float>},
      {kHalf, Type::F16, copy_row<uint16_t, uint16_t>},
      {kBrainFloat, Type::BF16, copy_row<uint16_t, uint16_t>},
      {nb::dtype<int32_t>(), Type::I32, copy_row<int32_t, int32_t>},
      {nb::dtype<int64_t>(), Type::I32, copy_row<int64_t, int32_t>},
  };
  const auto* found = std::ranges::find(kConversions, array.dtype(), &Conversion::from);
  require(found != std::end(kConversions), "an array must hold float16, bfloat16, float32, float64, int32 or int64");
  return *found;
}

}  // namespace

Shape shape_of(const Array& array) { return Shape(std::span(array.shape_ptr(), array.ndim())); }

Type type_of(const Array& array) { return conversion_of(array).to; }

void copy_array(const Array& array, std::span<std::byte> out) {
  if (out.empty()) return;
  const Conversion& conversion = conversion_of(array);
  const Shape shape = shape_of(array);
  const Strides strides(std::span(array.stride_ptr(), array.ndim()));
  const auto* data = static_cast<const std::byte*>(array.data());
  if (strides == dense_strides(shape)) return conversion.copy(data, 1, shape.elements(), out.data());
  const size_t row_bytes = out.size() / shape.rows();
  for (int64_t row = 0; row < shape.rows(); ++row) {
    int64_t offset = 0;
    for (int64_t axis = shape.rank() - 2, rest = row; axis >= 0; rest /= shape[axis--]) {
      offset += rest % shape[axis] * strides[axis];
    }
    conversion.copy(data + offset * static_cast<int64_t>(array.itemsize()), strides[-1], shape[-1],
                    &out[row * row_bytes]);
  }
}

NumpyArray to_numpy(Type type, const Shape& shape, std::span<const std::byte> bytes) {
  const size_t count = shape.elements();
  auto* values = new float[count];
  const nb::capsule owner(values, [](void* memory) noexcept { delete[] static_cast<float*>(memory); });
  if (type == Type::BF16) {
    unpack(type, bytes.data(), {values, count});
  } else {
    copy_bytes(bytes, values);
  }
  const std::vector<size_t> sizes(shape.begin(), shape.end());
  const auto dtype = type == Type::I32 ? nb::dtype<int32_t>() : type == Type::F16 ? kHalf : nb::dtype<float>();
  return {values, sizes.size(), sizes.data(), owner, nullptr, dtype};
}

}  // namespace skerry::python
