// A repository's files, and which of them make a model.
#pragma once

#include <cstdint>
#include <filesystem>
#include <map>
#include <string>
#include <string_view>
#include <vector>

namespace skerry::hub {

struct Entry {
  int64_t size = 0;
  std::string blob_id;     // Git's SHA-1
  std::string lfs_sha256;  // only of a file kept in Git LFS
  std::string xet_hash;    // kept for other clients

  const std::string& hash() const { return lfs_sha256.empty() ? blob_id : lfs_sha256; }
};

// By path within the repository.
using Listing = std::map<std::string, Entry>;

struct Selection {
  std::string entry_point;  // the GGUF file to open, or empty for the folder
  std::vector<std::string> files;
};

// The files of the GGUF that `quant` names. Without one: those of the safetensors checkpoint, or else of a GGUF of
// middling size. A checkpoint's shards are included once its index is in `snapshot`. No such model is an Error.
Selection select_model(const Listing& listing, std::string_view quant, const std::filesystem::path& snapshot);

// For each GGUF model, the shortest `quant` that selects it.
std::vector<std::string> quant_names(const Listing& listing);

}  // namespace skerry::hub
