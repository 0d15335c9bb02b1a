#include "files/hub/listing.h"

#include <algorithm>
#include <cctype>
#include <optional>

#include "files/file_checks.h"
#include "files/gguf/reader.h"
#include "files/safetensors/reader.h"

namespace skerry::hub {
namespace {

std::string upper_case(std::string_view text) {
  std::string upper(text);
  for (char& c : upper) c = static_cast<char>(std::toupper(static_cast<unsigned char>(c)));
  return upper;
}

struct GgufModel {
  std::string path;  // of the file, or of the first shard
  std::string stem;  // in upper case, without folders, shard numbers or extension
};

// Shortest name first, since "-UD-Q4_K_M" and the like are variants of the plain "-Q4_K_M".
std::vector<GgufModel> gguf_models(const Listing& listing) {
  std::vector<GgufModel> models;
  for (const auto& [path, entry] : listing) {
    const auto shard = gguf::ShardName::parse(path);
    if (!path.ends_with(".gguf") || (shard && shard->number > 1)) continue;
    const std::string whole = shard ? shard->stem : path.substr(0, path.rfind('.'));
    const std::string stem = upper_case(whole.substr(whole.rfind('/') + 1));
    const bool is_companion =
        stem.find("MMPROJ") != std::string::npos || stem.starts_with("MTP-") || stem.starts_with("IMATRIX");
    if (!is_companion) models.push_back({path, stem});
  }
  std::ranges::stable_sort(models, {}, [](const GgufModel& model) { return model.stem.size(); });
  return models;
}

// Q4_K must not find Q4_K_M, nor F16 find BF16.
bool has_word(const std::string& stem, const std::string& word) {
  const std::string padded = "-" + stem + "-";
  for (size_t at = padded.find(word, 1); at != std::string::npos; at = padded.find(word, at + 1)) {
    const char before = padded[at - 1], after = padded[at + word.size()];
    if ((before == '-' || before == '.' || before == '_') && (after == '-' || after == '.')) return true;
  }
  return false;
}

std::optional<std::string> find_gguf(const std::vector<GgufModel>& models, std::string_view quant) {
  const std::string word = upper_case(quant);
  for (const GgufModel& model : models) {
    if (model.path == quant || has_word(model.stem, word)) return model.path;
  }
  return std::nullopt;
}

std::optional<std::string> default_gguf(const std::vector<GgufModel>& models) {
  for (const char* quant : {"Q4_K_M", "Q5_K_M", "Q4_K_S", "Q5_K_S", "Q6_K", "Q8_0", "Q4_0", "BF16", "F16", "F32"}) {
    if (auto path = find_gguf(models, quant)) return path;
  }
  return models.size() == 1 ? std::optional(models[0].path) : std::nullopt;
}

Selection select_gguf(const Listing& listing, std::string_view quant) {
  const std::vector<GgufModel> models = gguf_models(listing);
  require(!models.empty(), "the repository has no GGUF files{}",
          quant.empty() ? ", and no config.json with safetensors" : "; leave out the colon and what follows it");
  const std::optional<std::string> path = quant.empty() ? default_gguf(models) : find_gguf(models, quant);
  if (!path) {
    std::string offered;
    for (const std::string& name : quant_names(listing)) offered += (offered.empty() ? "" : ", ") + in_quotes(name);
    fail("no GGUF file is of {}; after a colon, give one of {}", quant.empty() ? "a usual type" : quant, offered);
  }
  Selection selection{*path, {*path}};
  if (const auto shard = gguf::ShardName::parse(*path)) {
    for (int64_t number = 2; number <= shard->count; ++number) selection.files.push_back(shard->sibling(number));
  }
  return selection;
}

Selection select_checkpoint(const Listing& listing, const std::filesystem::path& snapshot) {
  Selection selection{"", {"config.json"}};
  const auto add_present = [&](std::initializer_list<const char*> names) {
    std::ranges::copy_if(names, std::back_inserter(selection.files), [&](auto name) { return listing.contains(name); });
  };
  add_present({"generation_config.json", "tokenizer.json", "tokenizer_config.json", "special_tokens_map.json",
               "chat_template.jinja", "modules.json", "1_Pooling/config.json"});
  // A tokenizer in an older form must not pass for no tokenizer at all.
  if (!listing.contains("tokenizer.json")) add_present({"tokenizer.model", "vocab.json", "vocab.txt"});
  for (const auto& [path, entry] : listing) {
    if (path.starts_with("additional_chat_templates/") && path.ends_with(".jinja")) selection.files.push_back(path);
  }
  const bool is_sharded = !listing.contains(safetensors::kSingleFile);
  selection.files.emplace_back(is_sharded ? safetensors::kIndexFile : safetensors::kSingleFile);
  if (is_sharded && std::filesystem::exists(snapshot / safetensors::kIndexFile)) {
    std::ranges::copy(safetensors::read_index(snapshot / safetensors::kIndexFile), std::back_inserter(selection.files));
  }
  return selection;
}

}  // namespace

Selection select_model(const Listing& listing, std::string_view quant, const std::filesystem::path& snapshot) {
  const bool has_checkpoint = listing.contains("config.json") &&
                              (listing.contains(safetensors::kSingleFile) || listing.contains(safetensors::kIndexFile));
  Selection selection =
      quant.empty() && has_checkpoint ? select_checkpoint(listing, snapshot) : select_gguf(listing, quant);
  for (const std::string& file : selection.files) {
    require(listing.contains(file), "the repository lacks the shard {}", in_quotes(file));
  }
  return selection;
}

std::vector<std::string> quant_names(const Listing& listing) {
  const std::vector<GgufModel> models = gguf_models(listing);

  std::vector<std::string> names;
  for (const GgufModel& model : models) {
    const std::string word = model.stem.substr(model.stem.find_last_of("-.") + 1);
    names.push_back(!word.empty() && find_gguf(models, word) == model.path ? word : model.path);
  }
  std::ranges::sort(names);
  return names;
}

}  // namespace skerry::hub
