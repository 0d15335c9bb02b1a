#include "files/derived_tensors.h"

#include <fmt/format.h>

#include <algorithm>

#include "files/file_checks.h"

namespace skerry {
namespace {

int row_axis(const FileTensor& tensor) { return tensor.shape.rank() == 1 || tensor.name.ends_with(".bias") ? -1 : -2; }

void append(std::span<const std::byte> part, std::vector<std::byte>& bytes) {
  bytes.insert(bytes.end(), part.begin(), part.end());
}

}  // namespace

int64_t row_count(const FileTensor& tensor) { return tensor.shape[row_axis(tensor)]; }

FileTensor select_rows(const FileTensor& tensor, std::string name, const RowRange& rows) {
  const int axis = row_axis(tensor);
  const int64_t all = tensor.shape[axis];
  require(rows.count > 0 && rows.first + (rows.count - 1) * rows.step < all &&
              (axis == -2 || info(tensor.type).block_weights == 1),
          "tensor {}, {} {}, cannot be divided", in_quotes(tensor.name), tensor.type, format_as(tensor.shape));
  Shape shape = tensor.shape;
  shape[axis] = rows.count;
  const size_t row_bytes = byte_size(tensor.type, axis == -1 ? 1 : shape[-1]), matrix_bytes = all * row_bytes;
  const auto read = [=, read_whole = tensor.read] {
    HostTensor whole = read_whole();
    if (rows.step == 1 && whole.bytes.size() == matrix_bytes) {
      whole.shape = shape;
      whole.bytes = whole.bytes.subspan(rows.first * row_bytes, rows.count * row_bytes);
      return whole;
    }
    std::vector<std::byte> bytes;
    bytes.reserve(byte_size(whole.type, shape.elements()));
    for (size_t start = 0; start < whole.bytes.size(); start += matrix_bytes) {
      const auto matrix = whole.bytes.subspan(start, matrix_bytes);
      for (int64_t i = 0; i < rows.count; ++i) {
        append(matrix.subspan((rows.first + i * rows.step) * row_bytes, row_bytes), bytes);
      }
    }
    if (whole.mapped) release_pages(whole.bytes);
    return HostTensor::from(whole.type, shape, std::move(bytes));
  };
  return {std::move(name), tensor.type, shape, read};
}

void separate_gates(ModelFile& model, GateRows gate_rows) {
  constexpr std::string_view kJoined = "ffn_gate_up_exps";
  std::vector<FileTensor> tensors;
  for (FileTensor& tensor : model.tensors) {
    const size_t at = tensor.name.find(kJoined);
    if (at == std::string::npos) {
      tensors.push_back(std::move(tensor));
      continue;
    }
    const int64_t half = (row_count(tensor) + 1) / 2, step = gate_rows == GateRows::alternate ? 2 : 1;
    const auto named = [&](const char* part) { return std::string(tensor.name).replace(at, kJoined.size(), part); };
    tensors.push_back(select_rows(tensor, named("ffn_gate_exps"), {0, half, step}));
    tensors.push_back(select_rows(tensor, named("ffn_up_exps"), {step == 2 ? 1 : half, half, step}));
  }
  model.tensors = std::move(tensors);
}

FileTensor stacked(std::vector<FileTensor> parts, std::string name) {
  const Type type = parts.front().type;
  const Shape each = parts.front().shape;
  for (const FileTensor& part : parts) {
    require(part.type == type && part.shape == each && each.rank() == 2,
            "the parts of {} should be matrices of one type and shape, but two are {} {} and {} {}", name, type,
            format_as(each), part.type, format_as(part.shape));
  }
  const Shape shape{std::ssize(parts), each[0], each[1]};
  const auto read = [type, shape, parts = std::move(parts)] {
    std::vector<std::byte> bytes;
    bytes.reserve(byte_size(type, shape.elements()));
    for (const FileTensor& part : parts) {
      const HostTensor values = part.read();
      append(values.bytes, bytes);
      if (values.mapped) release_pages(values.bytes);
    }
    return HostTensor::from(type, shape, std::move(bytes));
  };
  return {std::move(name), type, shape, read};
}

FileTensor reshaped(FileTensor tensor, const Shape& shape) {
  tensor.shape = shape;
  tensor.read = [shape, read = std::move(tensor.read)] {
    HostTensor values = read();
    values.shape = shape;
    return values;
  };
  return tensor;
}

FileTensor dealt_out(FileTensor tensor, int axis, const Groups& layout) {
  const int64_t count = layout.groups * layout.members * layout.size;
  const bool has_axis = axis < tensor.shape.rank();
  const int64_t stride = has_axis ? dense_strides(tensor.shape)[axis] : 0;
  require(has_axis && count <= tensor.shape[axis] && layout.size * stride % info(tensor.type).block_weights == 0,
          "tensor {}, {} {}, does not hold {} heads of {}", in_quotes(tensor.name), tensor.type,
          format_as(tensor.shape), layout.groups * layout.members, layout.size);
  const size_t piece = byte_size(tensor.type, layout.size * stride), moved = byte_size(tensor.type, count * stride);
  const size_t period = byte_size(tensor.type, tensor.shape[axis] * stride);
  tensor.read = [=, read = std::move(tensor.read)] {
    const HostTensor whole = read();
    std::vector<std::byte> bytes;
    bytes.reserve(whole.bytes.size());
    for (size_t end = period; bytes.size() < whole.bytes.size(); end += period) {
      append(whole.bytes.subspan(end - period, period - moved), bytes);
      for (int64_t i = 0; i < layout.groups * layout.members; ++i) {
        append(
            whole.bytes.subspan(end - moved + (i % layout.groups * layout.members + i / layout.groups) * piece, piece),
            bytes);
      }
    }
    if (whole.mapped) release_pages(whole.bytes);
    return HostTensor::from(whole.type, whole.shape, std::move(bytes));
  };
  return tensor;
}

FileTensor in_f32(FileTensor tensor, const std::function<float(float)>& change) {
  tensor.type = Type::F32;
  tensor.read = [change, shape = tensor.shape, read = std::move(tensor.read)] {
    std::vector<float> values = widen(read());
    if (change) std::ranges::transform(values, values.begin(), change);
    return HostTensor::from(Type::F32, shape, std::move(values));
  };
  return tensor;
}

FileTensor constant_tensor(std::string name, std::vector<float> values) {
  const Shape shape{std::ssize(values)};
  const HostTensor tensor = HostTensor::from(Type::F32, shape, std::move(values));
  return {std::move(name), Type::F32, shape, [tensor] { return HostTensor(tensor); }};
}

std::vector<float> widen(const HostTensor& tensor) {
  std::vector<float> values(tensor.shape.elements());
  unpack(tensor.type, tensor.bytes.data(), values);
  return values;
}

}  // namespace skerry
