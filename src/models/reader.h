#pragma once

#include <map>
#include <optional>
#include <string>

#include "models/model.h"

namespace skerry {

// Hands an architecture its settings and weights, checked, and gathers its ModelSpec. Keys are given without the
// architecture's prefix; one with no fallback is required.
class ModelReader {
 public:
  static constexpr int64_t kMaxSize = 1 << 24;

  explicit ModelReader(const ModelFile& file);
  // For a part of the file that is no text model.
  ModelReader(const ModelFile& file, std::string key_prefix, bool (*owns_tensor)(std::string_view name));

  template <class T>
  std::optional<T> find(const std::string& key) const {
    return file_.metadata.find<T>(full_key(key));
  }
  bool has_key(const std::string& key) const { return file_.metadata.contains(full_key(key)); }
  std::string full_key(const std::string& key) const { return prefix_ + key; }

  int64_t size(const std::string& key, std::optional<int64_t> fallback = {}) const;  // from 1 to kMaxSize
  int64_t size_or_zero(const std::string& key) const;                                // 0 if it is missing too
  float positive(const std::string& key, std::optional<float> fallback = {}) const;

  // The key's value for each layer. Empty unless it holds an array.
  std::vector<int64_t> per_layer(const std::string& key) const;
  // A size that is either the same for all layers or listed for each.
  int64_t layer_size(const std::string& key, int64_t layer, std::optional<int64_t> fallback = {}) const;

  bool has(const std::string& tensor) const { return unread_.contains(tensor); }
  Shape shape_of(const std::string& tensor) const;
  int64_t rows_of(const std::string& tensor) const { return shape_of(tensor)[0]; }
  Weight tensor(const std::string& name, const Shape& shape, Use use);
  Weight matrix(const std::string& name, int64_t rows, int64_t columns, Use use = Use::matmul) {
    return tensor(name, {rows, columns}, use);
  }
  Weight floats(const std::string& name, const Shape& shape, float factor = 1);  // F32, whatever it is stored as
  Weight vector(const std::string& name, int64_t size) { return floats(name, {size}); }
  std::vector<float> values(const std::string& name, int64_t size);  // read at once
  HostTensor on_host(const std::string& name, const Shape& shape) { return take(name, shape).read(); }
  Weight constant(const std::string& name, std::vector<float> values);
  void ignore(const std::string& tensor) { unread_.erase(tensor); }
  void ignore_all(const std::string& prefix);

  // Replaces a tensor, if the file has it, before it is taken.
  void change(const std::string& tensor, const std::function<FileTensor(const FileTensor&)>& changed);

  // If the file has JOINED.weight or JOINED.bias, its rows become those of these parts, in order.
  struct Part {
    std::string name;
    int64_t rows;
  };
  void split(const std::string& joined, std::initializer_list<Part> parts);
  // The reverse, for two matrices of one type and shape. Gives whether there now is a JOINED.weight.
  bool join(const std::string& joined, const std::string& first, const std::string& second);

  // Gives the state's index. It belongs to the block whose weights are being read.
  int add_state(const StateSpec& state);
  void forbid_longer_context() { spec_.context_is_hard = true; }
  void set_lookup(Lookup lookup) { spec_.lookup = std::move(lookup); }
  void set_experts_used(int64_t count) { spec_.experts_used = count; }
  void make_bidirectional() { spec_.bidirectional = true; }
  int vocabulary() const { return spec_.vocabulary; }
  int context() const { return spec_.context; }
  size_t weight_count() const { return spec_.weights.size(); }

  // A tensor that nothing has read is an Error, since the model would run wrongly without it.
  ModelSpec finish();

  bool wants_head = false;  // the one that predicts further tokens

 private:
  FileTensor take(const std::string& name, const Shape& shape);
  Weight keep(FileTensor tensor, Use use = Use::plain);
  int64_t checked_size(const std::string& key, int64_t value) const;

  const ModelFile& file_;
  std::string prefix_;
  std::map<std::string, FileTensor> unread_;
  ModelSpec spec_;
  int block_ = 0;  // of the latest weight that has one
};

}  // namespace skerry
