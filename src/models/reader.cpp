#include "models/reader.h"

#include <cmath>

namespace skerry {
namespace {

std::vector<float> widen(const HostTensor& tensor) {
  std::vector<float> values(tensor.shape.elements());
  unpack(tensor.type, tensor.bytes.data(), values);
  return values;
}

}  // namespace

ModelReader::ModelReader(const ModelFile& file)
    : file_(file), prefix_(file.metadata.get<std::string>("general.architecture") + ".") {
  for (const FileTensor& tensor : file.tensors) unread_[tensor.name] = &tensor;
  require(has("token_embd.weight"), "the tensor token_embd.weight is missing");
  const Shape& embeddings = unread_.at("token_embd.weight")->shape;
  require(embeddings.rank() == 2 && embeddings[0] >= 1 && embeddings[0] <= kMaxSize,
          "the tensor token_embd.weight should be a matrix of 1 to {} rows, but is {}", kMaxSize,
          format_as(embeddings));
  spec_.vocabulary = embeddings[0];
  spec_.context = size("context_length");
}

int64_t ModelReader::size(const std::string& key, std::optional<int64_t> fallback) const {
  const int64_t value = fallback ? find<int64_t>(key).value_or(*fallback) : file_.metadata.get<int64_t>(full_key(key));
  require(value >= 1 && value <= kMaxSize, "{} should be from 1 to {}, but is {}", full_key(key), kMaxSize, value);
  return value;
}

float ModelReader::positive(const std::string& key, std::optional<float> fallback) const {
  const float value = fallback ? find<double>(key).value_or(*fallback) : file_.metadata.get<double>(full_key(key));
  require(value > 0 && std::isfinite(value), "{} should be a positive number, but is {}", full_key(key), value);
  return value;
}

const FileTensor& ModelReader::take(const std::string& name, const Shape& shape) {
  const auto entry = unread_.extract(name);
  require(!entry.empty(), "the tensor {} is missing", name);
  const FileTensor& tensor = *entry.mapped();
  require(tensor.shape == shape, "the tensor {} should be {}, but is {}", name, format_as(shape),
          format_as(tensor.shape));
  require(tensor.type != Type::I32, "the tensor {} should hold weights, but is i32", name);
  return tensor;
}

Weight ModelReader::keep(Variable variable) {
  return spec_.weights.emplace_back(std::make_shared<Variable>(std::move(variable)));
}

Weight ModelReader::matrix(const std::string& name, int64_t rows, int64_t columns, Use use) {
  const FileTensor& tensor = take(name, {rows, columns});
  return keep({.name = name, .type = tensor.type, .shape = tensor.shape, .use = use, .source = tensor.read});
}

Weight ModelReader::vector(const std::string& name, int64_t size) {
  const auto source = [read = take(name, {size}).read, size] {
    return HostTensor::from(Type::F32, {size}, widen(read()));
  };
  return keep({.name = name, .shape = {size}, .source = source});
}

std::vector<float> ModelReader::values(const std::string& name, int64_t size) {
  return widen(take(name, {size}).read());
}

Weight ModelReader::constant(const std::string& name, std::vector<float> values) {
  const Shape shape{std::ssize(values)};
  const HostTensor tensor = HostTensor::from(Type::F32, shape, std::move(values));
  return keep({.name = name, .shape = shape, .source = [tensor] { return HostTensor(tensor); }});
}

int ModelReader::add_state(const StateSpec& state) {
  spec_.states.push_back(state);
  return static_cast<int>(spec_.states.size()) - 1;
}

ModelSpec ModelReader::finish() {
  if (!unread_.empty()) {
    fail("the tensor {} is no part of the model that the file describes ({} such in all)", unread_.begin()->first,
         unread_.size());
  }
  return std::move(spec_);
}

}  // namespace skerry
