#include "models/reader.h"

#include <charconv>
#include <cmath>

#include "files/derived_tensors.h"
#include "files/encoders.h"
#include "files/preset_keys.h"

namespace skerry {

std::optional<int> block_of(std::string_view tensor) {
  constexpr std::string_view kPrefix = "blk.";
  if (!tensor.starts_with(kPrefix)) return std::nullopt;
  int block = 0;
  const auto parsed = std::from_chars(tensor.data() + kPrefix.size(), tensor.data() + tensor.size(), block);
  return parsed.ec == std::errc() ? std::optional(block) : std::nullopt;
}

ModelReader::ModelReader(const ModelFile& file, std::string key_prefix, bool (*owns_tensor)(std::string_view))
    : file_(file), prefix_(std::move(key_prefix)) {
  for (const FileTensor& tensor : file.tensors) {
    if (owns_tensor(tensor.name)) unread_[tensor.name] = tensor;
  }
}

ModelReader::ModelReader(const ModelFile& file)
    : ModelReader(file, file.metadata.get<std::string>("general.architecture") + ".",
                  [](std::string_view name) { return !is_encoder_tensor(name); }) {
  const Shape embeddings = shape_of("token_embd.weight");
  require(embeddings.rank() == 2 && embeddings[0] >= 1 && embeddings[0] <= kMaxSize,
          "the tensor token_embd.weight should be a matrix of 1 to {} rows, but is {}", kMaxSize,
          format_as(embeddings));
  spec_.vocabulary = embeddings[0];
  spec_.width = embeddings[1];
  spec_.context = size("context_length");
  const int64_t preset = file.metadata.find<int64_t>(preset_keys::kContext).value_or(0);
  spec_.usual_context = preset > 0 ? std::min<int64_t>(preset, spec_.context) : spec_.context;
}

Shape ModelReader::shape_of(const std::string& tensor) const {
  require(has(tensor), "the tensor {} is missing", tensor);
  return unread_.at(tensor).shape;
}

int64_t ModelReader::checked_size(const std::string& key, int64_t value) const {
  require(value >= 1 && value <= kMaxSize, "{} should be from 1 to {}, but is {}", full_key(key), kMaxSize, value);
  return value;
}

int64_t ModelReader::size(const std::string& key, std::optional<int64_t> fallback) const {
  return checked_size(key,
                      fallback ? find<int64_t>(key).value_or(*fallback) : file_.metadata.get<int64_t>(full_key(key)));
}

int64_t ModelReader::size_or_zero(const std::string& key) const {
  return find<int64_t>(key).value_or(0) == 0 ? 0 : size(key);
}

std::vector<int64_t> ModelReader::per_layer(const std::string& key) const {
  constexpr int64_t kMaxListed = 4096;
  if (!file_.metadata.is_array(full_key(key))) return {};
  auto values = file_.metadata.get<std::vector<int64_t>>(full_key(key));
  const int64_t layers = size("block_count");
  require(std::ssize(values) == layers && layers <= kMaxListed,
          "{} should have a value for each of the {} layers, up to {}, but has {}", full_key(key), layers, kMaxListed,
          values.size());
  return values;
}

int64_t ModelReader::layer_size(const std::string& key, int64_t layer, std::optional<int64_t> fallback) const {
  const std::vector<int64_t> values = per_layer(key);
  return values.empty() ? size(key, fallback) : checked_size(key, values[layer]);
}

float ModelReader::positive(const std::string& key, std::optional<float> fallback) const {
  const float value = fallback ? find<double>(key).value_or(*fallback) : file_.metadata.get<double>(full_key(key));
  require(value > 0 && std::isfinite(value), "{} should be a positive number, but is {}", full_key(key), value);
  return value;
}

FileTensor ModelReader::take(const std::string& name, const Shape& shape) {
  auto entry = unread_.extract(name);
  require(!entry.empty(), "the tensor {} is missing", name);
  FileTensor tensor = std::move(entry.mapped());
  require(tensor.shape == shape, "the tensor {} should be {}, but is {}", name, format_as(shape),
          format_as(tensor.shape));
  require(tensor.type != Type::I32, "the tensor {} should hold weights, but is i32", name);
  return tensor;
}

Weight ModelReader::keep(FileTensor tensor, Use use) {
  if (const std::optional<int> block = block_of(tensor.name)) {
    block_ = *block;
    spec_.blocks = std::max(spec_.blocks, block_ + 1);
  }
  return spec_.weights.emplace_back(
      std::make_shared<Variable>(Variable{tensor.name, tensor.type, tensor.shape, use, std::move(tensor.read)}));
}

Weight ModelReader::tensor(const std::string& name, const Shape& shape, Use use) {
  return keep(take(name, shape), use);
}

Weight ModelReader::floats(const std::string& name, const Shape& shape, float factor) {
  return keep(in_f32(take(name, shape), [factor](float value) { return value * factor; }));
}

std::vector<float> ModelReader::values(const std::string& name, int64_t size) {
  return widen(take(name, {size}).read());
}

Weight ModelReader::constant(const std::string& name, std::vector<float> values) {
  return keep(constant_tensor(name, std::move(values)));
}

void ModelReader::split(const std::string& joined, std::initializer_list<Part> parts) {
  for (const char* ending : {".weight", ".bias"}) {
    if (!has(joined + ending) || has(parts.begin()->name + ending)) continue;
    const FileTensor whole = std::move(unread_.extract(joined + ending).mapped());
    int64_t total = 0, first = 0;
    for (const Part& part : parts) total += part.rows;
    require(row_count(whole) == total, "the tensor {} should have {} rows, but is {}", whole.name, total,
            format_as(whole.shape));
    for (const Part& part : parts) {
      unread_[part.name + ending] = select_rows(whole, part.name + ending, {first, part.rows});
      first += part.rows;
    }
  }
}

bool ModelReader::join(const std::string& joined, const std::string& first, const std::string& second) {
  const std::string name = joined + ".weight";
  const auto a = unread_.find(first + ".weight"), b = unread_.find(second + ".weight");
  if (has(name) || a == unread_.end() || b == unread_.end()) return has(name);
  const Shape shape = a->second.shape;
  if (a->second.type != b->second.type || shape != b->second.shape || shape.rank() != 2) return false;
  unread_[name] = reshaped(stacked({a->second, b->second}, name), {2 * shape[0], shape[1]});
  unread_.erase(a);
  unread_.erase(b);
  return true;
}

void ModelReader::ignore_all(const std::string& prefix) {
  auto next = unread_.lower_bound(prefix);
  while (next != unread_.end() && next->first.starts_with(prefix)) next = unread_.erase(next);
}

void ModelReader::change(const std::string& tensor, const std::function<FileTensor(const FileTensor&)>& changed) {
  if (has(tensor)) unread_[tensor] = changed(unread_[tensor]);
}

int ModelReader::add_state(const StateSpec& state) {
  spec_.states.push_back(state);
  spec_.state_layers.push_back(block_);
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
