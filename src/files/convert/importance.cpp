#include "files/convert/importance.h"

#include <algorithm>
#include <charconv>
#include <cmath>
#include <numeric>

#include "base/mapped_file.h"
#include "base/math.h"
#include "files/convert/mix.h"

namespace skerry {
namespace {

// Shares of the mean that every column counts for, since the estimates are rough.
constexpr float kLayerFloor = 0.3f, kHeadFloor = 0.1f;

constexpr int64_t kSampledRows = 1024, kTaskRows = 32;

double mean_of(const std::vector<float>& values) {
  return std::accumulate(values.begin(), values.end(), 0.0) / static_cast<double>(values.size());
}

// Leaves `values` as they are if the sizes differ.
void combine(std::vector<float>& values, const std::vector<float>& others, auto operation) {
  if (others.size() == values.size()) std::ranges::transform(values, others, values.begin(), operation);
}

void read_row(const HostTensor& matrix, int64_t row, std::vector<float>& out) {
  out.resize(matrix.shape[-1]);
  unpack(matrix.type, &matrix.bytes[row * byte_size(matrix.type, matrix.shape[-1])], out);
}

// In separate sums, which the compiler keeps in vectors.
float weighted_square(const std::vector<float>& values, const std::vector<float>& factors) {
  constexpr size_t kSums = 16;
  float sums[kSums] = {};
  size_t i = 0;
  for (; i + kSums <= values.size(); i += kSums) {
    for (size_t j = 0; j < kSums; ++j) sums[j] += values[i + j] * values[i + j] * factors[i + j];
  }
  for (; i < values.size(); ++i) sums[0] += values[i] * values[i] * factors[i];
  return std::accumulate(sums, sums + kSums, 0.0f);
}

}  // namespace

Importance::Importance(const ModelFile& model, ThreadPool& pool) : model_(model), pool_(pool), head_(head_name(model)) {
  for (const FileTensor& tensor : model.tensors) {
    if (tensor.type != Type::I32) tensors_[tensor.name] = &tensor;
  }
}

const FileTensor* Importance::find(const std::string& name, int rank) const {
  const auto found = tensors_.find(name);
  return found != tensors_.end() && found->second->shape.rank() == rank ? found->second : nullptr;
}

Importance::Squares Importance::squares_of(const std::string& name) const {
  Squares squares;
  if (const FileTensor* vector = find(name, 1)) read_row(vector->read(), 0, squares);
  for (float& value : squares) value *= value;
  return squares;
}

Importance::Squares Importance::column_squares(const std::string& name) const {
  const FileTensor* tensor = find(name, 2);
  if (tensor == nullptr) return {};
  const HostTensor table = tensor->read();
  const int64_t count = std::min(table.shape[0], kSampledRows);
  Squares squares(table.shape[1]), row;
  for (int64_t i = 0; i < count; ++i) {
    read_row(table, i * table.shape[0] / count, row);
    combine(squares, row, [=](float sum, float value) { return sum + value * value / count; });
  }
  if (table.mapped) release_pages(table.bytes);
  return squares;
}

// Of a matrix's outputs, for independent inputs. Those count as equal where they are not known.
Importance::Squares Importance::row_squares(const std::string& name, const Squares& inputs) const {
  const FileTensor* tensor = find(name, 2);
  if (tensor == nullptr) return {};
  const HostTensor matrix = tensor->read();
  Squares squares(matrix.shape[0]), factors(matrix.shape[1], 1.0f / matrix.shape[1]);
  combine(factors, inputs, std::multiplies());
  pool_.for_each(divide_up(matrix.shape[0], kTaskRows), [&](int64_t task, int) {
    std::vector<float> row;
    for (int64_t i = task * kTaskRows; i < std::min((task + 1) * kTaskRows, matrix.shape[0]); ++i) {
      read_row(matrix, i, row);
      squares[i] = weighted_square(row, factors);
    }
  });
  if (matrix.mapped) release_pages(matrix.bytes);
  return squares;
}

Importance::Squares Importance::normed_stream(const std::string& norm, const Squares& gains) const {
  if (gains.empty()) return {};
  Squares squares = gains;
  combine(squares, stream_, [mean = mean_of(stream_)](float gain, float square) { return gain * square / mean; });
  combine(squares, squares_of(norm + ".bias"), std::plus());
  return squares;
}

// Each head of values serves a group of query heads.
Importance::Squares Importance::spread_over_heads(const Squares& values, int64_t width) const {
  const std::string architecture = model_.metadata.find<std::string>("general.architecture").value_or("");
  const auto heads = model_.metadata.find<int64_t>(architecture + ".attention.head_count").value_or(0);
  const int64_t count = std::ssize(values);
  if (heads <= 0 || count == 0 || width % heads != 0 || width % count != 0 || count % (width / heads) != 0) return {};
  const int64_t size = width / heads, group = width / count;
  Squares spread(width);
  for (int64_t i = 0; i < width; ++i) spread[i] = values[i / size / group * size + i % size];
  return spread;
}

void Importance::follow_layer(const std::string& prefix) {
  const auto weights = [&](const char* name) { return prefix + name + ".weight"; };

  Squares gains = squares_of(weights("attn_norm"));
  for (const char* name : {"attn_q", "attn_k", "attn_v", "attn_qkv"}) {
    inputs_[weights(name)] = normed_stream(prefix + "attn_norm", gains);
  }
  if (const FileTensor* output = find(weights("attn_output"), 2)) {
    const int64_t width = output->shape[-1];
    const Squares fused = row_squares(weights("attn_qkv"), gains);
    inputs_[output->name] = std::ssize(fused) == 3 * width
                                ? Squares(fused.end() - width, fused.end())
                                : spread_over_heads(row_squares(weights("attn_v"), gains), width);
  }
  combine(stream_, row_squares(weights("attn_output"), {}), std::plus());

  gains = squares_of(weights("ffn_norm"));
  inputs_[weights("ffn_gate")] = inputs_[weights("ffn_up")] = normed_stream(prefix + "ffn_norm", gains);
  Squares& hidden = inputs_[weights("ffn_down")] = row_squares(weights("ffn_up"), gains);
  combine(hidden, row_squares(weights("ffn_gate"), gains), std::multiplies());
  combine(stream_, row_squares(weights("ffn_down"), {}), std::plus());
}

std::vector<float> Importance::of_columns(const FileTensor& matrix) {
  const bool in_layer = matrix.name.starts_with("blk.");
  Squares inputs;
  if (in_layer) {
    if (followed_layers_ == 0) {
      stream_ = column_squares("token_embd.weight");
      combine(stream_, column_squares("position_embd.weight"), std::plus());
    }
    int64_t layer = 0;
    std::from_chars(matrix.name.data() + 4, matrix.name.data() + matrix.name.size(), layer);
    while (followed_layers_ <= std::min<int64_t>(layer, std::ssize(model_.tensors))) {
      follow_layer("blk." + std::to_string(followed_layers_++) + ".");
    }
    inputs = std::move(inputs_[matrix.name]);
  } else if (matrix.name == head_) {
    inputs = squares_of("output_norm.weight");
  }

  std::vector<float> importance(matrix.shape[-1], in_layer ? kLayerFloor : kHeadFloor);
  const double mean = mean_of(inputs);
  if (std::isnormal(mean))
    combine(importance, inputs, [=](float floor, float square) { return floor + square / mean; });
  return importance;
}

}  // namespace skerry
