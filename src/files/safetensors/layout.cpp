#include "files/safetensors/layout.h"

#include <fmt/format.h>

#include <algorithm>
#include <cstring>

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

HostTensor transposed(const HostTensor& matrix) {
  const int64_t rows = matrix.shape[0], columns = matrix.shape[1];
  const auto routine = info(matrix.type).block_bytes == 4 ? transpose<4> : transpose<2>;
  return copy_of(matrix, {columns, rows}, [&](std::byte* out) { routine(matrix.bytes.data(), rows, columns, out); });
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

HostTensor widened(const HostTensor& tensor) {
  std::vector<float> values(tensor.shape.elements());
  unpack(tensor.type, tensor.bytes.data(), values);
  return HostTensor::from(Type::F32, tensor.shape, std::move(values));
}

// Early writers did not pad the header, so their data can start at any byte.
HostTensor aligned(const HostTensor& tensor) {
  if (reinterpret_cast<uintptr_t>(tensor.bytes.data()) % info(tensor.type).block_bytes == 0) return tensor;
  return copy_of(tensor, tensor.shape, [&](std::byte* out) { std::ranges::copy(tensor.bytes, out); });
}

}  // namespace

FileTensor rearranged(FileTensor stored, Layout layout, int64_t head_size) {
  const bool is_vector = stored.shape.rank() == 1;
  if (layout == Layout::transposed && is_vector) layout = Layout::same;
  if (layout == Layout::transposed) {
    require(stored.shape.rank() == 2, "tensor {} should be a matrix, but is {}", in_quotes(stored.name), stored.shape);
    stored.shape = {stored.shape[1], stored.shape[0]};
  } else if (layout == Layout::split_halves) {
    require(stored.shape[0] % head_size == 0, "tensor {} has {} rows, which are not whole heads of {}",
            in_quotes(stored.name), stored.shape[0], head_size);
  }
  if (is_vector) stored.type = Type::F32;
  stored.read = [=, read = std::move(stored.read)] {
    const HostTensor values = is_vector ? widened(read()) : read();
    if (layout == Layout::transposed) return transposed(values);
    return layout == Layout::split_halves ? halves_interleaved(values, head_size) : aligned(values);
  };
  return stored;
}

}  // namespace skerry::safetensors
