#include "files/safetensors/checkpoint.h"

#include <algorithm>
#include <cstring>

#include "files/file_checks.h"
#include "files/hf_tokenizer.h"
#include "files/pooling.h"
#include "files/safetensors/naming.h"
#include "files/safetensors/reader.h"

namespace skerry::safetensors {
namespace {

namespace fs = std::filesystem;

std::vector<FileTensor> read_all_tensors(const fs::path& folder, const Family& family) {
  const auto is_parameter = [&](std::string_view name) { return is_used(family, name); };
  if (fs::exists(folder / kSingleFile)) return read_tensors(folder / kSingleFile, is_parameter);
  require(fs::exists(folder / kIndexFile), "{}: the folder has neither {} nor {}", folder.string(), kSingleFile,
          kIndexFile);
  std::vector<FileTensor> tensors;
  for (const std::string& shard : read_index(folder / kIndexFile)) {
    require(fs::exists(folder / shard), "{}: this shard is missing", (folder / shard).string());
    std::ranges::move(read_tensors(folder / shard, is_parameter), std::back_inserter(tensors));
    require(tensors.size() <= kMaxTensors, "{}: the shards pass the limit of {} tensors", folder.string(), kMaxTensors);
  }
  return tensors;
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

// A model that also has encoders keeps its text model's settings in an object of their own.
Config with_text_settings(const Config& outer) {
  constexpr std::string_view kText = "text_config.";
  Config config = outer;
  for (const auto& [key, value] : outer.entries()) {
    if (key.starts_with(kText) && key != "text_config.model_type") config.set(key.substr(kText.size()), value);
  }
  for (const std::string& key : outer.nulls) {
    if (key.starts_with(kText)) config.nulls.insert(key.substr(kText.size()));
  }
  return config;
}

struct Description {
  const Family* family;
  bool tied;
};

Description read_description(const fs::path& folder, ModelFile& model) {
  const fs::path path = folder / "config.json";
  const Config config = with_text_settings(read_config(path));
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
  std::vector<FileTensor> stored = read_all_tensors(folder, *description.family);
  const int64_t vocabulary_size = naming_file(folder, [&] {
    if (description.family->prepare != nullptr) description.family->prepare(stored, model.metadata);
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
  add_pooling_metadata(folder, model.metadata);
  if (description.family->finish != nullptr) naming_file(folder, [&] { description.family->finish(model); });
  return model;
}

void require_supported(const fs::path& folder) {
  ModelFile unused;
  read_description(folder, unused);
}

}  // namespace skerry::safetensors
