#include "files/ollama/store.h"

#include <algorithm>
#include <cctype>
#include <nlohmann/json.hpp>

#include "base/settings.h"
#include "files/config.h"
#include "files/encoders.h"
#include "files/file_checks.h"
#include "files/gguf/reader.h"
#include "files/json.h"
#include "files/ollama/dialect.h"
#include "files/ollama/templates.h"
#include "files/preset_keys.h"
#include "files/tokenizer_keys.h"

namespace skerry::ollama {
namespace {

namespace fs = std::filesystem;
using nlohmann::json;

constexpr int kNameParts = 4;  // host, namespace, name and tag: the levels of the folder of manifests
constexpr std::string_view kHost = "registry.ollama.ai/", kNamespace = "library/";

// On Linux, Ollama's installer sets up a service with a home of its own.
std::vector<fs::path> stores() {
  if (settings().ollama_models) return {settings().ollama_models.text};
  return {fs::path(settings().home.text) / ".ollama/models", "/usr/share/ollama/.ollama/models"};
}

struct Entry {
  std::string name;  // in full
  fs::path manifest;
};

void add_entries(const fs::path& folder, const std::string& name, int depth, std::vector<Entry>& entries) {
  std::error_code unreadable;
  for (const fs::directory_entry& entry : fs::directory_iterator(folder, unreadable)) {
    const std::string part = entry.path().filename().string();
    if (depth + 1 < kNameParts) {
      add_entries(entry, name + part + (depth + 2 == kNameParts ? ":" : "/"), depth + 1, entries);
    } else if (entry.is_regular_file(unreadable)) {
      entries.push_back({name + part, entry});
    }
  }
}

std::vector<Entry> all_entries() {
  std::vector<Entry> entries;
  for (const fs::path& store : stores()) add_entries(store / "manifests", "", 0, entries);
  std::ranges::stable_sort(entries, {}, &Entry::name);
  return entries;
}

std::string full_name(std::string_view name) {
  const auto slashes = std::ranges::count(name, '/');
  const bool has_tag = name.find(':', name.rfind('/') + 1) != std::string_view::npos;
  return std::string(slashes < 2 ? kHost : "").append(slashes < 1 ? kNamespace : "").append(name) +
         (has_tag ? "" : ":latest");
}

std::string short_name(std::string_view name) {
  if (!name.starts_with(kHost)) return std::string(name);
  name.remove_prefix(kHost.size());
  return std::string(name.substr(name.starts_with(kNamespace) ? kNamespace.size() : 0));
}

fs::path manifests_folder(fs::path manifest) {
  for (int i = 0; i < kNameParts; ++i) manifest = manifest.parent_path();
  return manifest;
}

struct Layer {
  std::string kind;
  fs::path blob;
};

std::vector<Layer> read_layers(const fs::path& manifest) {
  constexpr std::string_view kMediaType = "application/vnd.ollama.image.", kHash = "sha256";
  constexpr size_t kDigits = 64;
  const fs::path blobs = manifests_folder(fs::absolute(manifest)).parent_path() / "blobs";
  const JsonTree content = read_json_object(manifest);
  return naming_file(manifest, [&] {
    std::vector<Layer> layers;
    const auto blob_of = [&](const json& entry) {
      std::string digest = json_text(entry, "digest");
      require(digest.size() == kHash.size() + 1 + kDigits && digest.starts_with(kHash) &&
                  std::all_of(digest.end() - kDigits, digest.end(), [](uint8_t c) { return std::isxdigit(c) != 0; }),
              "{} is not a SHA-256 digest", in_quotes(digest));
      digest[kHash.size()] = '-';
      return blobs / digest;
    };
    for (const json& layer : json_member(*content, "layers")) {
      const std::string type = json_text(layer, "mediaType");
      if (type.starts_with(kMediaType)) layers.push_back({type.substr(kMediaType.size()), blob_of(layer)});
    }
    const json& config = json_member(*content, "config");
    if (config.contains("digest") && !json_text(config, "digest").empty())
      layers.push_back({"config", blob_of(config)});
    return layers;
  });
}

// A control token never shows in the text, so one that is to stop an answer has to end it.
void add_stop_strings(std::span<const std::string> given, Metadata& metadata) {
  namespace keys = tokenizer_keys;
  const std::span<const std::string> tokens = metadata.strings(keys::kTokens);
  const auto kinds = metadata.find<std::vector<int64_t>>(keys::kKinds).value_or(std::vector<int64_t>());
  const auto listed = metadata.find<std::vector<int64_t>>(keys::kEosList).value_or(std::vector<int64_t>());
  std::vector<int32_t> enders(listed.begin(), listed.end());
  const std::set<std::string, std::less<>> strings(given.begin(), given.end());
  for (size_t token = 0; token < std::min(tokens.size(), kinds.size()); ++token) {
    if (kinds[token] == static_cast<int>(TokenKind::control) && strings.contains(tokens[token]))
      enders.push_back(token);
  }
  if (!enders.empty()) metadata.set(keys::kEosList, std::move(enders));
  if (!given.empty()) metadata.set(preset_keys::kStop, std::vector(given.begin(), given.end()));
}

void add_parameters(const Config& given, Metadata& metadata) {
  using Names = std::pair<const char*, std::string>;
  for (const auto& [from, to] :
       {Names{"temperature", "temp"}, Names{"top_p", "top_p"}, Names{"min_p", "min_p"},
        Names{"repeat_penalty", "penalty_repeat"}, Names{"presence_penalty", "penalty_present"},
        Names{"frequency_penalty", "penalty_freq"}}) {
    if (const auto value = given.find<double>(from)) metadata.set("general.sampling." + to, static_cast<float>(*value));
  }
  for (const auto& [from, to] :
       {Names{"top_k", "general.sampling.top_k"}, Names{"repeat_last_n", "general.sampling.penalty_last_n"},
        Names{"num_ctx", preset_keys::kContext}, Names{"num_predict", preset_keys::kMaxTokens},
        Names{"seed", preset_keys::kSeed}}) {
    if (const auto value = given.find<int64_t>(from)) {
      metadata.set(to, static_cast<int32_t>(std::clamp<int64_t>(*value, -1, INT32_MAX)));
    }
  }
  add_stop_strings(given.strings("stop"), metadata);
}

void add_messages(std::string_view text, Metadata& metadata) {
  std::vector<std::string> roles, contents;
  const JsonTree messages = parse_json(text);
  for (const json& message : *messages) {
    roles.push_back(json_text(message, "role"));
    contents.push_back(json_text(message, "content"));
  }
  metadata.set(preset_keys::kRoles, std::move(roles));
  metadata.set(preset_keys::kContents, std::move(contents));
}

void add_layer(const Layer& layer, ModelFile& model) {
  require(layer.kind != "adapter", "it has a LoRA adapter, which is not supported");
  if (layer.kind == "system") {
    model.metadata.set(preset_keys::kSystem, std::string(MappedFile(layer.blob).text()));
  } else if (layer.kind == "messages") {
    add_messages(MappedFile(layer.blob).text(), model.metadata);
  } else if (layer.kind == "params") {
    add_parameters(read_config(layer.blob), model.metadata);
  } else if (layer.kind == "projector") {
    add_audio_encoder(gguf::open(layer.blob), model);
  }
}

// Ollama's own code comes first, then a Go template, and then the Jinja template in the weights' file. Where there are
// both of the last two, text/go/template.cpp chooses.
void add_prompt_format(const std::vector<Layer>& layers, std::string_view name, bool has_jinja, Metadata& metadata) {
  Config config;
  std::optional<std::string> go;
  for (const Layer& layer : layers) {
    if (layer.kind == "config") config = read_config(layer.blob);
    if (layer.kind == "template" || layer.kind == "prompt") go = MappedFile(layer.blob).text();
  }
  const auto setting = [&](const char* key) { return config.find<std::string>(key).value_or(""); };
  const std::string renderer = setting("renderer"), parser = setting("parser"), family = setting("model_family");
  const bool is_harmony = parser == "harmony" || ((family == "gptoss" || family == "gpt-oss") && go &&
                                                  go->find("<|start|>") != go->npos && go->find("<|end|>") != go->npos);
  const std::string jinja = metadata.find<std::string>(tokenizer_keys::kChatTemplate).value_or("");
  if (!renderer.empty()) {
    metadata.set(preset_keys::kRenderer, renderer);
    if (renderer.starts_with("gemma4") && !jinja.empty()) {
      metadata.set(tokenizer_keys::kChatTemplate, std::string(kThinksByDefault) + jinja);
    }
  } else if (go || !parser.empty()) {
    metadata.set(preset_keys::kGoTemplate, go.value_or("{{ .Prompt }}"));
    metadata.set(preset_keys::kDropsThoughts, family == "qwen3" || name == "deepseek-r1");
    if (!has_jinja || is_harmony || !parser.empty()) metadata.erase(tokenizer_keys::kChatTemplate);
  }
}

}  // namespace

std::optional<fs::path> find_manifest(std::string_view name) {
  const std::string wanted = full_name(name);
  const auto lower = [](uint8_t c) { return std::tolower(c); };
  for (const Entry& entry : all_entries()) {
    if (std::ranges::equal(entry.name, wanted, {}, lower, lower)) return entry.manifest;
  }
  return std::nullopt;
}

std::vector<CachedModel> stored_models() {
  std::vector<CachedModel> models;
  for (const Entry& entry : all_entries()) {
    CachedModel model{short_name(entry.name), "ollama", 0, entry.manifest};
    try {
      for (const Layer& layer : read_layers(entry.manifest)) {
        if (layer.kind == "model" || layer.kind == "projector") model.bytes += MappedFile(layer.blob).bytes().size();
      }
    } catch (const Error&) {
      continue;  // a stray file, or a model whose blobs are gone
    }
    if (model.bytes > 0) models.push_back(std::move(model));
  }
  return models;
}

bool is_manifest(const fs::path& path) {
  const fs::path folder = manifests_folder(fs::absolute(path));
  return folder.filename() == "manifests" && fs::is_directory(folder.parent_path() / "blobs");
}

ModelFile open_manifest(const fs::path& path) {
  const std::vector<Layer> layers = read_layers(path);
  return naming_file(path, [&] {
    const auto weights = std::ranges::find(layers, "model", &Layer::kind);
    require(weights != layers.end(), "it has no weights in GGUF: Ollama's cloud and MLX models are not supported");
    ModelFile model = gguf::open(weights->blob);
    const bool has_jinja = model.metadata.contains(tokenizer_keys::kChatTemplate);
    translate_dialect(model);
    add_prompt_format(layers, path.parent_path().filename().string(), has_jinja, model.metadata);
    for (const Layer& layer : layers) add_layer(layer, model);
    return model;
  });
}

}  // namespace skerry::ollama
