#include "files/safetensors/layout.h"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <cstring>

#include "base/bytes.h"
#include "files/derived_tensors.h"
#include "files/file_checks.h"

namespace skerry::safetensors {
namespace {

// A tensor in memory of the same type as `from`, filled by write(bytes).
template <class Write>
HostTensor copy_of(const HostTensor& from, const Shape& shape, const Write& write) {
  std::vector<std::byte> bytes(from.bytes.size());
  write(bytes.data());
  if (from.mapped) release_pages(from.bytes);
  return HostTensor::from(from.type, shape, std::move(bytes));
}

template <size_t kBytes>
void transpose(const std::byte* in, int64_t rows, int64_t columns, std::byte* out) {
  constexpr int64_t kBand = 32;  // rows whose current cache lines all stay in the cache
  for (int64_t first = 0; first < rows; first += kBand) {
    for (int64_t column = 0; column < columns; ++column) {
      for (int64_t row = first; row < std::min(first + kBand, rows); ++row) {
        std::memcpy(out + (column * rows + row) * kBytes, in + (row * columns + column) * kBytes, kBytes);
      }
    }
  }
}

Shape with_last_axes_swapped(Shape shape) {
  std::swap(shape[-1], shape[-2]);
  return shape;
}

HostTensor transposed(const HostTensor& matrices) {
  const int64_t rows = matrices.shape[-2], columns = matrices.shape[-1];
  const auto routine = info(matrices.type).block_bytes == 4 ? transpose<4> : transpose<2>;
  return copy_of(matrices, with_last_axes_swapped(matrices.shape), [&](std::byte* out) {
    for (size_t at = 0; at < matrices.bytes.size(); at += byte_size(matrices.type, rows * columns)) {
      routine(&matrices.bytes[at], rows, columns, out + at);
    }
  });
}

HostTensor halves_interleaved(const HostTensor& tensor, int64_t head_size) {
  const size_t row_bytes = tensor.bytes.size() / tensor.shape[0];
  return copy_of(tensor, tensor.shape, [&](std::byte* out) {
    for (int64_t row = 0; row < tensor.shape[0]; ++row) {
      const int64_t i = row % head_size, source = row - i + i / 2 + i % 2 * (head_size / 2);
      std::memcpy(out + row * row_bytes, tensor.bytes.data() + source * row_bytes, row_bytes);
    }
  });
}

float softplus(float x) { return std::max(x, 0.0f) + std::log1p(std::exp(-std::abs(x))); }

// Early writers did not pad the header, so their data can start at any byte.
HostTensor aligned(const HostTensor& tensor) {
  if (reinterpret_cast<uintptr_t>(tensor.bytes.data()) % info(tensor.type).block_bytes == 0) return tensor;
  return copy_of(tensor, tensor.shape, [&](std::byte* out) { copy_bytes(tensor.bytes, out); });
}

}  // namespace

FileTensor rearranged(FileTensor stored, Layout layout, int64_t head_size) {
  const bool is_vector = stored.shape.rank() == 1;
  if (layout == Layout::transposed && is_vector) layout = Layout::same;
  if (layout == Layout::transposed) {
    stored.shape = with_last_axes_swapped(stored.shape);
  } else if (layout == Layout::split_halves) {
    require(stored.shape[0] % head_size == 0, "tensor {} has {} rows, which are not whole heads of {}",
            in_quotes(stored.name), stored.shape[0], head_size);
  } else if (layout == Layout::depthwise) {
    stored.shape = {stored.shape.rows(), stored.shape[-1]};
  }
  stored.read = [layout, head_size, shape = stored.shape, read = std::move(stored.read)] {
    HostTensor values = read();
    if (layout == Layout::transposed) return transposed(values);
    values.shape = shape;
    return layout == Layout::split_halves ? halves_interleaved(values, head_size) : aligned(values);
  };
  if (layout == Layout::less_one) return in_f32(std::move(stored), [](float x) { return x + 1; });
  if (layout == Layout::before_softplus) return in_f32(std::move(stored), softplus);
  return is_vector && stored.type != Type::I32 ? in_f32(std::move(stored)) : stored;
}

}  // namespace skerry::safetensors
