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

  template <class T>
  std::optional<T> find(const std::string& key) const {
    return file_.metadata.find<T>(full_key(key));
  }
  std::string full_key(const std::string& key) const { return prefix_ + key; }

  int64_t size(const std::string& key, std::optional<int64_t> fallback = {}) const;  // from 1 to kMaxSize
  float positive(const std::string& key, std::optional<float> fallback = {}) const;

  bool has(const std::string& tensor) const { return unread_.contains(tensor); }
  Weight matrix(const std::string& name, int64_t rows, int64_t columns, Use use = Use::matmul);
  Weight vector(const std::string& name, int64_t size);              // F32, whatever it is stored as
  std::vector<float> values(const std::string& name, int64_t size);  // read at once
  Weight constant(const std::string& name, std::vector<float> values);

  // Gives the state's index.
  int add_state(const StateSpec& state);
  void forbid_longer_context() { spec_.context_is_hard = true; }
  int vocabulary() const { return spec_.vocabulary; }
  int context() const { return spec_.context; }

  // A tensor that nothing has read is an Error, since the model would run wrongly without it.
  ModelSpec finish();

 private:
  const FileTensor& take(const std::string& name, const Shape& shape);
  Weight keep(Variable variable);

  const ModelFile& file_;
  std::string prefix_;
  std::map<std::string, const FileTensor*> unread_;
  ModelSpec spec_;
};

}  // namespace skerry
