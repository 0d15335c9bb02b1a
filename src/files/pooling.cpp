#include "files/pooling.h"

#include <nlohmann/json.hpp>

#include "files/config.h"
#include "files/file_checks.h"
#include "files/json.h"

namespace skerry {
namespace {

std::string pooling_key(const Metadata& metadata) {
  return metadata.get<std::string>("general.architecture") + ".pooling_type";
}

// Older versions have a flag for each mode, and newer ones its name.
TextPooling read_mode(const Config& config) {
  constexpr std::string_view kFlag = "pooling_mode_";
  std::string mode = config.find<std::string>("pooling_mode").value_or("");
  for (const auto& [key, value] : config.entries()) {
    if (key.starts_with(kFlag) && config.get<bool>(key)) mode += (mode.empty() ? "" : "+") + key.substr(kFlag.size());
  }
  if (mode == "mean" || mode == "mean_tokens") return TextPooling::mean;
  if (mode == "cls" || mode == "cls_token") return TextPooling::first;
  require(mode == "lasttoken", "the pooling mode {} is not supported", in_quotes(mode));
  return TextPooling::last;
}

}  // namespace

TextPooling pooling_named(std::string_view name) {
  if (name == "mean") return TextPooling::mean;
  if (name == "cls") return TextPooling::first;
  require(name == "last", "the pooling should be mean, cls or last, but is {}", in_quotes(name));
  return TextPooling::last;
}

std::optional<TextPooling> find_pooling(const Metadata& metadata) {
  const std::string key = pooling_key(metadata);
  const int64_t value = metadata.find<int64_t>(key).value_or(0);
  require(value >= 0 && value <= static_cast<int64_t>(TextPooling::rank), "{} should be from 0 to 4, but is {}", key,
          value);
  return value == 0 ? std::nullopt : std::optional(static_cast<TextPooling>(value));
}

void set_pooling(Metadata& metadata, TextPooling pooling) {
  metadata.set(pooling_key(metadata), static_cast<uint32_t>(pooling));
}

void add_pooling_metadata(const std::filesystem::path& folder, Metadata& metadata) {
  const std::filesystem::path path = folder / "modules.json";
  if (!std::filesystem::exists(path)) return;
  const MappedFile file(path);
  naming_file(path, [&] {
    const JsonTree modules = parse_json(file.text());
    for (const nlohmann::json& module : *modules) {
      const std::string type = json_text(module, "type");
      if (type.ends_with(".Pooling")) {
        set_pooling(metadata, read_mode(read_config(folder / json_text(module, "path") / "config.json")));
      } else {
        require(type.ends_with(".Transformer") || type.ends_with(".Normalize"), "the module {} is not supported",
                in_quotes(type));
      }
    }
  });
}

}  // namespace skerry
