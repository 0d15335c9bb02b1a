#include "files/safetensors/checkpoint.h"

#include <algorithm>
#include <charconv>
#include <cstring>
#include <map>

#include "files/file_checks.h"
#include "files/hf_tokenizer.h"
#include "files/safetensors/family.h"
#include "files/safetensors/layout.h"

namespace skerry::safetensors {
namespace {

namespace fs = std::filesystem;

// Older checkpoints also saved tables that follow from the config.
bool is_parameter(std::string_view name) {
  return !name.ends_with(".rotary_emb.inv_freq") && !name.ends_with(".attn.bias") && !name.ends_with(".masked_bias");
}

std::vector<FileTensor> read_all_tensors(const fs::path& folder) {
  if (fs::exists(folder / kSingleFile)) return read_tensors(folder / kSingleFile, is_parameter);
  require(fs::exists(folder / kIndexFile), "{}: the folder has neither {} nor {}", folder.string(), kSingleFile,
          kIndexFile);
  std::vector<FileTensor> tensors;
  for (const std::string& shard : read_index(folder / kIndexFile)) {
    require(fs::exists(folder / shard), "{}: this shard is missing", (folder / shard).string());
    std::ranges::move(read_tensors(folder / shard, is_parameter), std::back_inserter(tensors));
  }
  return tensors;
}

struct Match {
  const TensorRule* rule;
  int64_t layer;  // -1 outside the layers
  std::string name;
};

Match match(const Family& family, std::string_view full_name) {
  std::string module(full_name.substr(full_name.starts_with(family.base) ? family.base.size() : 0));
  const std::string ending = module.ends_with(".bias") ? ".bias" : module.ends_with(".weight") ? ".weight" : "";
  module.resize(module.size() - ending.size());
  int64_t layer = -1;
  if (const size_t dot = module.find('.'); dot != std::string::npos) {
    const char* digits = module.data() + dot + 1;
    const char* end = std::from_chars(digits, module.data() + module.size(), layer).ptr;
    if (layer >= 0) module.replace(dot + 1, end - digits, "#");
  }
  const auto rule = std::ranges::find(family.tensors, module, &TensorRule::checkpoint);
  if (rule == family.tensors.end() || ending.empty()) {
    fail("tensor {} is no part of a {} model", in_quotes(full_name), family.model_type);
  }
  std::string name = std::string(rule->gguf) + ending;
  if (layer >= 0) name.replace(name.find('#'), 1, std::to_string(layer));
  return {&*rule, layer, name};
}

void add_tensors(const Family& family, std::vector<FileTensor> stored, ModelFile& model) {
  const std::string head_key = std::string(family.architecture) + ".attention.key_length";
  const int64_t head_size = model.metadata.find<int64_t>(head_key).value_or(0);
  std::multimap<std::pair<int64_t, const TensorRule*>, FileTensor> in_order_of_use;
  for (FileTensor& tensor : stored) {
    const Match found = match(family, tensor.name);
    FileTensor translated = rearranged(std::move(tensor), found.rule->layout, head_size);
    translated.name = found.name;
    in_order_of_use.emplace(std::pair(found.layer, found.rule), std::move(translated));
  }
  for (auto& [place, tensor] : in_order_of_use) model.tensors.push_back(std::move(tensor));
  require_unique_names(model.tensors);
}

// GGUF ties the head by leaving it out. As in `transformers`, a stored head that differs wins over the config.
void settle_head(bool tied, const FileTensor& embeddings, ModelFile& model) {
  const FileTensor* head = model.find("output.weight");
  require(tied || head != nullptr, "lm_head.weight is missing, and tie_word_embeddings is not set");
  if (!tied || head == nullptr) return;
  const HostTensor a = head->read(), b = embeddings.read();
  if (a.bytes.size() == b.bytes.size() && std::memcmp(a.bytes.data(), b.bytes.data(), a.bytes.size()) == 0) {
    model.tensors.erase(model.tensors.begin() + (head - model.tensors.data()));
  }
}

void add_sampling_defaults(const fs::path& path, Metadata& metadata) {
  if (!fs::exists(path)) return;
  const Config config = read_config(path);
  naming_file(path, [&] {
    if (const auto k = config.find<int64_t>("top_k")) {
      metadata.set("general.sampling.top_k", static_cast<int32_t>(std::clamp<int64_t>(*k, 0, INT32_MAX)));
    }
    using Names = std::pair<const char*, std::string>;
    for (const auto& [from, to] : {Names{"temperature", "temp"}, Names{"top_p", "top_p"}, Names{"min_p", "min_p"},
                                   Names{"repetition_penalty", "penalty_repeat"}}) {
      if (const auto value = config.find<double>(from)) {
        metadata.set("general.sampling." + to, static_cast<float>(*value));
      }
    }
  });
}

// In the Hugging Face cache a folder is named after a commit, two levels below models--OWNER--REPO.
std::string model_name(const fs::path& folder) {
  const fs::path full = fs::canonical(folder);
  const std::string repository = full.parent_path().parent_path().filename().string();
  return repository.starts_with("models--") ? repository.substr(repository.rfind("--") + 2) : full.filename().string();
}

struct Description {
  const Family* family;
  bool tied;
};

Description read_description(const fs::path& folder, ModelFile& model) {
  const fs::path path = folder / "config.json";
  const Config config = read_config(path);
  return naming_file(path, [&] {
    const Family& family = find_family(config);
    model.metadata.set("general.architecture", std::string(family.architecture));
    Translation translation(config, family.architecture, model);
    family.translate(translation);
    return Description{&family, config.find<bool>("tie_word_embeddings").value_or(family.tied_by_default)};
  });
}

}  // namespace

ModelFile open_checkpoint(const fs::path& folder) {
  ModelFile model{folder};
  const Description description = read_description(folder, model);
  std::vector<FileTensor> stored = read_all_tensors(folder);
  const int64_t vocabulary_size = naming_file(folder, [&] {
    add_tensors(*description.family, std::move(stored), model);
    const FileTensor* embeddings = model.find("token_embd.weight");
    require(embeddings != nullptr && embeddings->shape.rank() == 2, "the matrix of token embeddings is missing");
    const int64_t rows = embeddings->shape[0];
    settle_head(description.tied, *embeddings, model);
    return rows;
  });
  model.metadata.set("general.name", model_name(folder));
  model.metadata.set(std::string(description.family->architecture) + ".vocab_size",
                     static_cast<uint32_t>(vocabulary_size));
  add_sampling_defaults(folder / "generation_config.json", model.metadata);
  add_tokenizer_metadata(folder, vocabulary_size, model.metadata);
  return model;
}

void require_supported(const fs::path& folder) {
  ModelFile unused;
  read_description(folder, unused);
}

}  // namespace skerry::safetensors
