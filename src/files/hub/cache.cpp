#include <algorithm>
#include <nlohmann/json.hpp>

#include "base/log.h"
#include "base/settings.h"
#include "files/file_checks.h"
#include "files/hub/repository.h"
#include "files/json.h"
#include "files/output_file.h"

namespace skerry::hub {
namespace {

namespace fs = std::filesystem;
using nlohmann::json;

constexpr std::string_view kPrefix = "models--";

fs::path cache_folder() {
  const Settings& s = settings();
  const auto expanded = [&](const Setting& path) {
    return fs::absolute(path.text.starts_with("~/") ? s.home.text + path.text.substr(1) : path.text);
  };
  if (s.hf_hub_cache) return expanded(s.hf_hub_cache);
  if (s.hf_home) return expanded(s.hf_home) / "hub";
  if (s.xdg_cache_home) return expanded(s.xdg_cache_home) / "huggingface/hub";
  require(static_cast<bool>(s.home), "set HOME or HF_HOME, to say where models are kept");
  return expanded(s.home) / ".cache/huggingface/hub";
}

void write_text(const fs::path& path, std::string_view text) {
  fs::create_directories(path.parent_path());
  OutputFile file(path);
  file.write(text);
  file.commit();
}

Listing read_tree(const fs::path& path) {
  const JsonTree tree = read_json_object(path);
  require(json_member(*tree, "format_version") == 1, "its format is unknown");
  Listing listing;
  for (const auto& [name, file] : tree->at("files").get_ref<const json::object_t&>()) {
    listing[name] = {json_integer(file.at("size")), file.at("blob_id"), file.value("lfs_sha256", "")};
    require_safe(name, listing[name]);
  }
  return listing;
}

// Older clients keep no listing, which leaves what is there as the only guide. A config with no tokenizer beside it
// was fetched for the weights alone.
Listing scan_snapshot(const fs::path& snapshot) {
  Listing listing;
  std::error_code missing;
  for (const fs::directory_entry& file : fs::recursive_directory_iterator(snapshot, missing)) {
    if (!file.is_regular_file()) continue;
    listing[file.path().lexically_relative(snapshot).string()].size = static_cast<int64_t>(file.file_size());
  }
  if (!listing.contains("tokenizer.json")) listing.erase("config.json");
  return listing;
}

bool has_size(const fs::path& path, int64_t size) {
  std::error_code missing;
  return fs::file_size(path, missing) == static_cast<uintmax_t>(size) && !missing;
}

}  // namespace

bool is_hash(std::string_view text, size_t digits) {
  return text.size() == digits && text.find_first_not_of("0123456789abcdef") == std::string_view::npos;
}

void require_safe(const std::string& path, const Entry& entry) {
  const std::string parts = "/" + path + "/";
  const bool is_plain = std::ranges::none_of(path, [](unsigned char c) { return c < ' ' || c == '\\'; }) &&
                        std::ranges::none_of(std::array{"//", "/./", "/../"},
                                             [&](const char* part) { return parts.find(part) != std::string::npos; });
  require(is_plain, "the listing has the unsafe file name {}", in_quotes(path));
  // The hub masks the hashes of a gated repository with stars.
  require(entry.hash().find_first_not_of('*') != std::string::npos || entry.hash().empty(),
          "the repository is gated: accept its terms on the hub and set HF_TOKEN");
  require(is_hash(entry.hash(), entry.lfs_sha256.empty() ? 40 : 64) && entry.size >= 0,
          "the listing has a malformed hash or size for {}", in_quotes(path));
}

CachedRepository::CachedRepository(const std::string& id)
    : folder_(cache_folder() / std::string(kPrefix).append(id).replace(kPrefix.size() + id.find('/'), 1, "--")) {}

std::vector<std::string> CachedRepository::all() {
  std::vector<std::string> ids;
  std::error_code missing;
  for (const fs::directory_entry& folder : fs::directory_iterator(cache_folder(), missing)) {
    std::string name = folder.path().filename().string();
    const size_t slash = name.find("--", kPrefix.size());
    if (!name.starts_with(kPrefix) || slash == std::string::npos) continue;
    ids.push_back(name.replace(slash, 2, "/").substr(kPrefix.size()));
  }
  std::ranges::sort(ids);
  return ids;
}

fs::path CachedRepository::lock(const Entry& entry) const {
  return folder_.parent_path() / ".locks" / folder_.filename() / (entry.hash() + ".lock");
}

bool CachedRepository::has_blob(const Entry& entry) const { return has_size(blob(entry), entry.size); }

bool CachedRepository::has_file(const Revision& revision, const std::string& path) const {
  return has_size(snapshot(revision) / path, revision.files.at(path).size);
}

void CachedRepository::link(const Revision& revision, const std::string& path) const {
  if (has_file(revision, path)) return;
  const fs::path name = snapshot(revision) / path;
  fs::create_directories(name.parent_path());
  if (fs::exists(fs::symlink_status(name)) && !has_file(revision, path)) fs::remove(name);
  std::error_code fault;
  fs::create_symlink(blob(revision.files.at(path)).lexically_relative(name.parent_path()), name, fault);
  // Another process may have made the same link meanwhile.
  require(has_file(revision, path), "cannot make the link {}: {}", name.string(), fault.message());
}

std::optional<Revision> CachedRepository::main() const {
  if (!fs::exists(folder_ / "refs/main")) return std::nullopt;
  Revision revision{std::string(MappedFile(folder_ / "refs/main").text().substr(0, 40))};
  if (!is_hash(revision.commit, 40)) return std::nullopt;
  const fs::path tree = folder_ / "trees" / (revision.commit + ".json");
  try {
    revision.files = fs::exists(tree) ? read_tree(tree) : scan_snapshot(snapshot(revision));
  } catch (const std::exception& error) {
    log(LogLevel::info, "ignoring {}: {}", tree.string(), error.what());
    return std::nullopt;
  }
  return revision;
}

void CachedRepository::set_main(const Revision& revision) const {
  json files = json::object();
  for (const auto& [path, entry] : revision.files) {
    json& file = files[path] = {{"size", entry.size}, {"blob_id", entry.blob_id}};
    if (!entry.lfs_sha256.empty()) file.update({{"lfs_sha256", entry.lfs_sha256}, {"lfs_size", entry.size}});
    if (!entry.xet_hash.empty()) file["xet_hash"] = entry.xet_hash;
    // Models that were fetched at an earlier commit stay available, if they have not changed.
    if (has_blob(entry)) link(revision, path);
  }
  write_text(folder_ / "trees" / (revision.commit + ".json"), json{{"format_version", 1}, {"files", files}}.dump(1));
  write_text(folder_ / "refs/main", revision.commit);
}

}  // namespace skerry::hub
