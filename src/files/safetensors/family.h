#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "files/config.h"
#include "files/model_file.h"

namespace skerry::safetensors {

// How a checkpoint's values are arranged, against GGUF's.
enum class Layout {
  same,
  transposed,    // a Conv1D's matrix, or each expert's
  split_halves,  // RoPE pairs row i of a head with row i + size / 2, where GGUF's llama pairs 2i with 2i + 1
  less_one,      // a norm that multiplies by one plus its weight
  before_softplus,
  depthwise,  // [channels, 1, taps], where GGUF has no middle axis
};

// Names a module, which is a tensor's name less ".weight" or ".bias", or else a whole tensor. In both, # stands for
// the layer's number. A second # stands for an expert's, and those tensors are stacked.
struct TensorRule {
  std::string_view checkpoint, gguf;
  Layout layout = Layout::same;
};

// Far above any model's. They size tables that no file has to hold.
inline constexpr int64_t kMaxLayers = 4096, kMaxHeadSize = 1 << 16;

// Reads config.json, and writes the keys and tensors that GGUF has in its place.
class Translation {
 public:
  Translation(const Config& config, std::string_view architecture, ModelFile& model)
      : config(config), model(model), prefix_(std::string(architecture) + ".") {}

  // A positive setting. A fallback of 0 means that it is required.
  uint32_t count(std::string_view key, int64_t fallback = 0, int64_t most = INT32_MAX) const;
  double number(std::string_view key, double fallback = 0) const;
  std::span<const std::string> layer_types() const;  // one for each layer, or none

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
  std::vector<std::string_view> unused = {};  // how the names of tensors that are left out start
  void (*finish)(ModelFile&) = nullptr;       // gets the whole translated model
  // Gets the tensors under the checkpoint's names, and the translated keys.
  void (*prepare)(std::vector<FileTensor>&, Metadata&) = nullptr;
};

// The family of a config.json. An unknown one, or a quantised checkpoint, is an Error.
const Family& find_family(const Config& config);

Family bert_family();
Family gemma3_family(std::string_view model_type);
Family gemma4_family(std::string_view model_type);
Family gpt_oss_family();
Family qwen35_family(std::string_view model_type);
Family qwen4_family(std::string_view model_type);

// Llama's names, with those of its relatives' experts.
std::vector<TensorRule> decoder_tensors(Layout query_and_key);

struct DecoderFallbacks {
  int64_t context;
  int64_t kv_heads = 0;   // 0 for as many as there are heads
  int64_t head_size = 0;  // 0 for the width shared among the heads
  int64_t heads = 0;      // 0 where it is required
  double epsilon = 1e-6;
  int64_t hidden = 0;  // 0 where it is required
};

// Carries over the sizes that every decoder has, and gives the head size.
uint32_t translate_sizes(Translation& translation, DecoderFallbacks fallback);

// Whether each layer sees only a window: as layer_types says, or else all but every `period`th.
std::vector<bool> sliding_pattern(const Translation& translation, int64_t period);
// Carries that over, as a period where it has one: not every reader takes a list.
void set_sliding_pattern(Translation& translation, int64_t period);

struct RopeSource {
  double base = 10000;
  std::string object = {};   // the start of the settings' keys, where it is not the usual one
  double rotated_share = 0;  // of a head, unless the settings say; 0 where it must be the whole
};

// Carries over RoPE's base and scaling, in the spelling of transformers 4 or 5.
void translate_rope(Translation& translation, uint32_t head_size, uint32_t context, const RopeSource& source = {});

}  // namespace skerry::safetensors
