#include "files/hub.h"

#include <algorithm>
#include <cctype>
#include <optional>

#include "files/file_checks.h"
#include "files/hub/repository.h"
#include "files/ollama/store.h"
#include "files/safetensors/checkpoint.h"

namespace skerry {
namespace {

namespace fs = std::filesystem;

struct HubName {
  std::string id, quant;
};

// The hub's own rule for an owner or a repository.
bool is_name_part(std::string_view part) {
  const auto is_word = [](unsigned char c) { return std::isalnum(c) != 0 || c == '_'; };
  return !part.empty() && part.size() <= 96 && is_word(part.front()) && is_word(part.back()) &&
         std::ranges::all_of(part, [&](char c) { return is_word(c) || c == '-' || c == '.'; }) &&
         part.find("--") == std::string_view::npos && part.find("..") == std::string_view::npos;
}

std::optional<HubName> parse_name(std::string_view name) {
  const size_t colon = std::min(name.find(':'), name.size());
  const std::string_view id = name.substr(0, colon);
  const size_t slash = id.find('/');
  if (slash == std::string_view::npos || !is_name_part(id.substr(0, slash)) || !is_name_part(id.substr(slash + 1))) {
    return std::nullopt;
  }
  return HubName{std::string(id), std::string(name.substr(std::min(colon + 1, name.size())))};
}

fs::path entry_point(const fs::path& snapshot, const hub::Selection& selection) {
  return selection.entry_point.empty() ? snapshot : snapshot / selection.entry_point;
}

std::optional<CachedModel> find_cached(const HubName& name, const hub::Revision& revision) {
  const hub::CachedRepository cache(name.id);
  hub::Selection selection;
  try {
    selection = hub::select_model(revision.files, name.quant, cache.snapshot(revision));
  } catch (const Error&) {
    return std::nullopt;  // a newer revision may have it
  }
  CachedModel model{name.quant.empty() ? name.id : name.id + ":" + name.quant,
                    selection.entry_point.empty() ? "safetensors" : "gguf", 0,
                    entry_point(cache.snapshot(revision), selection)};
  for (const std::string& file : selection.files) {
    if (!cache.has_file(revision, file)) return std::nullopt;
    model.bytes += revision.files.at(file).size;
  }
  return model;
}

fs::path pull(const HubName& name, const Progress& progress) {
  const hub::CachedRepository cache(name.id);
  const hub::Revision revision = hub::fetch_main(name.id);
  const fs::path snapshot = cache.snapshot(revision);
  hub::Selection selection = hub::select_model(revision.files, name.quant, snapshot);
  if (selection.entry_point.empty()) {
    // Before any weights: the config may rule the model out, and an index names the shards.
    for (const std::string& file : selection.files) {
      if (file.ends_with(".safetensors")) continue;
      hub::download(name.id, revision, file, progress);
      if (file == "config.json") safetensors::require_supported(snapshot);
    }
    selection = hub::select_model(revision.files, name.quant, snapshot);
  }
  for (const std::string& file : selection.files) hub::download(name.id, revision, file, progress);
  cache.set_main(revision);
  return entry_point(snapshot, selection);
}

}  // namespace

// A mistyped path such as models/small.gguf is not worth a question to the hub.
bool is_hub_name(std::string_view name) {
  const std::optional<HubName> parts = parse_name(name);
  return parts && !(parts->quant.empty() && name.ends_with(".gguf"));
}

fs::path resolve_model(std::string_view name, const Progress& progress) {
  std::error_code fault;
  if (fs::exists(name, fault)) return name;
  if (const std::optional<fs::path> manifest = ollama::find_manifest(name)) return *manifest;
  const std::optional<HubName> parts = parse_name(name);
  require(parts || name.find(':') == std::string_view::npos,
          "{}: there is no such file or folder, and no such model in Ollama's store; `skerry list` shows those there",
          name);
  require(is_hub_name(name), "{}: {}", name,
          fault ? fault.message() : "there is no such file or folder; `skerry list` shows the models that are stored");
  if (const auto revision = hub::CachedRepository(parts->id).main()) {
    if (const auto cached = find_cached(*parts, *revision)) return cached->path;
  }
  return pull_model(name, progress);
}

fs::path pull_model(std::string_view name, const Progress& progress) {
  const std::optional<HubName> parts = parse_name(name);
  require(parts.has_value(), "{} is not a hub name: expected OWNER/REPO or OWNER/REPO:QUANT", in_quotes(name));
  return naming_file(name, [&] { return pull(*parts, progress); });
}

std::vector<CachedModel> cached_models() {
  std::vector<CachedModel> models;
  for (const std::string& id : hub::CachedRepository::all()) {
    const std::optional<hub::Revision> revision = hub::CachedRepository(id).main();
    if (!revision) continue;
    if (const auto plain = find_cached({id, ""}, *revision); plain && plain->format != "gguf") models.push_back(*plain);
    for (const std::string& quant : hub::quant_names(revision->files)) {
      if (const auto model = find_cached({id, quant}, *revision)) models.push_back(*model);
    }
  }
  std::ranges::move(ollama::stored_models(), std::back_inserter(models));
  return models;
}

}  // namespace skerry
