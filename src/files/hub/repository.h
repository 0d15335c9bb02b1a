// A model repository, on the hub and in the local cache.
#pragma once

#include <filesystem>
#include <optional>
#include <string>
#include <vector>

#include "files/hub/listing.h"
#include "files/progress.h"

namespace skerry::hub {

// One commit. Its id and its paths have been checked, and are safe to use as file names.
struct Revision {
  std::string commit;
  Listing files;
};

// A repository's folder in the cache that huggingface_hub also uses:
//
//   blobs/HASH               a file's content, or HASH.incomplete while it downloads
//   snapshots/COMMIT/PATH    a link to a blob
//   trees/COMMIT.json        the commit's listing
//   refs/main                the commit last fetched
class CachedRepository {
 public:
  explicit CachedRepository(const std::string& id);

  // The ids of all the repositories in the cache.
  static std::vector<std::string> all();

  std::filesystem::path snapshot(const Revision& revision) const { return folder_ / "snapshots" / revision.commit; }
  std::filesystem::path blob(const Entry& entry) const { return folder_ / "blobs" / entry.hash(); }
  std::filesystem::path lock(const Entry& entry) const;

  bool has_blob(const Entry& entry) const;
  bool has_file(const Revision& revision, const std::string& path) const;
  void link(const Revision& revision, const std::string& path) const;

  std::optional<Revision> main() const;
  void set_main(const Revision& revision) const;

 private:
  std::filesystem::path folder_;
};

// Asks the hub for the head of the main branch.
Revision fetch_main(const std::string& id);

// Puts one file into the cache's snapshot, continuing an earlier attempt and checking the hash.
void download(const std::string& id, const Revision& revision, const std::string& path, const Progress& progress);

// Whether the text is that many lower-case hexadecimal digits.
bool is_hash(std::string_view text, size_t digits);

// Throws unless the path stays within a snapshot, and the hash within the blobs.
void require_safe(const std::string& path, const Entry& entry);

}  // namespace skerry::hub
