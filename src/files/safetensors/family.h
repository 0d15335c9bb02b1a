#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "files/model_file.h"
#include "files/safetensors/reader.h"

namespace skerry::safetensors {

// How a checkpoint's values are arranged, against GGUF's.
enum class Layout {
  same,
  transposed,    // a Conv1D's matrix
  split_halves,  // RoPE pairs row i of a head with row i + size / 2, where GGUF's llama pairs 2i with 2i + 1
};

// Names a module, which is a tensor's name less ".weight" or ".bias". In both, # stands for the layer's number.
struct TensorRule {
  std::string_view checkpoint, gguf;
  Layout layout = Layout::same;
};

// Reads config.json, and writes the keys and tensors that GGUF has in its place.
class Translation {
 public:
  Translation(const Config& config, std::string_view architecture, ModelFile& model)
      : config(config), model(model), prefix_(std::string(architecture) + ".") {}

  // A positive setting. A fallback of 0 means that it is required.
  uint32_t count(std::string_view key, int64_t fallback = 0) const;
  double number(std::string_view key, double fallback = 0) const;

  // Refuses a setting that is given any other value, since it changes the maths in a way that GGUF cannot say.
  void allow_only(std::string_view key, std::initializer_list<std::string_view> values) const;
  void allow_only(std::string_view key, double value) const;

  // Sets the key under the architecture's name.
  void set(const char* key, Metadata::Value value) { model.metadata.set(prefix_ + key, std::move(value)); }

  const Config& config;
  ModelFile& model;

 private:
  std::string prefix_;
};

struct Family {
  std::string_view model_type, architecture;
  std::string_view base;  // what names start with, if the model was saved with its head
  bool tied_by_default;
  std::vector<TensorRule> tensors;
  void (*translate)(Translation&);
};

// The family of a config.json. An unknown one, or a quantised checkpoint, is an Error.
const Family& find_family(const Config& config);

// Carries over RoPE's base and scaling, in the spelling of transformers 4 or 5.
void translate_rope(Translation& translation, uint32_t head_size, uint32_t context);

}  // namespace skerry::safetensors
