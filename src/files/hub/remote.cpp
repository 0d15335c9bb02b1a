#include <fcntl.h>
#include <fmt/format.h>
#include <openssl/evp.h>
#include <sys/file.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <chrono>
#include <cstring>
#include <nlohmann/json.hpp>
#include <thread>

#include "base/log.h"
#include "base/settings.h"
#include "files/file_checks.h"
#include "files/hub/http.h"
#include "files/hub/repository.h"
#include "files/json.h"
#include "files/output_file.h"

namespace skerry::hub {
namespace {

namespace fs = std::filesystem;
using nlohmann::json;

constexpr size_t kMaxAnswerBytes = 16 << 20;
constexpr int kMaxPages = 100;  // of 1,000 files each
constexpr int kMaxFruitlessAttempts = 3;

std::string endpoint() {
  const std::string url = settings().hf_endpoint ? settings().hf_endpoint.text : "https://huggingface.co";
  return url.substr(0, url.find_last_not_of('/') + 1);
}

std::string token() {
  std::string text = settings().hf_token.text;
  text.erase(text.find_last_not_of(" \t\r\n") + 1);
  text.erase(0, text.find_first_not_of(" \t\r\n"));
  require(std::ranges::all_of(text, [](char c) { return c > ' ' && c <= '~'; }),
          "HF_TOKEN holds characters that no token has");
  return text;
}

bool is_transient(const Response& response) {
  return response.status < 400 || response.status == 429 || response.status >= 500;
}

[[noreturn]] void fail_request(const std::string& url, const Response& response) {
  if (is_transient(response)) fail("cannot fetch {}: {}", url, response.fault);
  fail("{} answered {}. Check the name; a private or gated repository needs HF_TOKEN", url, response.status);
}

// Repeats an attempt that breaks off, for as long as `position` keeps passing its furthest point.
Response with_retries(const std::string& url, const std::function<Response()>& attempt,
                      const std::function<int64_t()>& position) {
  int64_t furthest = position();
  for (int fruitless = 0;;) {
    Response response = attempt();
    if (response.fault.empty()) return response;
    fruitless = position() > furthest ? 0 : fruitless + 1;
    furthest = std::max(furthest, position());
    if (!is_transient(response) || fruitless == kMaxFruitlessAttempts) fail_request(url, response);
    log(LogLevel::info, "trying {} again: {}", url, response.fault);
    std::this_thread::sleep_for(std::chrono::milliseconds(250) * fruitless * fruitless);
  }
}

// Reads the answer at `url`, and moves `url` on to the next page or clears it.
JsonTree get_json(std::string& url) {
  std::string body;
  const auto attempt = [&] {
    body.clear();
    return http_get({url, token()}, [&](long, std::string_view bytes) {
      require(body.append(bytes).size() <= kMaxAnswerBytes, "{} sent more than {} MiB", url, kMaxAnswerBytes >> 20);
    });
  };
  std::string next = with_retries(url, attempt, [] { return 0; }).next_page;
  JsonTree answer = naming_file(url, [&] { return parse_json(body); });
  // A mirror may pass on the hub's own links. Only the query is taken, so that the token stays with the endpoint.
  const size_t query = std::min(next.find('?'), next.size());
  url = next.empty() ? "" : url.substr(0, url.find('?')) + next.substr(query);
  return answer;
}

void add_entries(const json& page, Listing& listing) {
  for (const json& item : page.get_ref<const json::array_t&>()) {
    if (json_text(item, "type") != "file") continue;
    const std::string path = item.at("path");
    const bool is_lfs = item.contains("lfs") && !item["lfs"].is_null();
    listing[path] = {json_integer(item.at("size")), item.at("oid"), is_lfs ? item["lfs"].at("oid") : "",
                     item.value("xetHash", "")};
    require_safe(path, listing[path]);
  }
}

// Held against other processes, huggingface_hub's among them.
class FileLock {
 public:
  explicit FileLock(const fs::path& path) {
    fs::create_directories(path.parent_path());
    descriptor_ = open(path.c_str(), O_RDWR | O_CREAT | O_CLOEXEC, 0666);
    if (descriptor_ >= 0 && flock(descriptor_, LOCK_EX | LOCK_NB) == 0) return;
    if (errno == EWOULDBLOCK) {
      log(LogLevel::warn, "waiting for another download of the same file");
      if (flock(descriptor_, LOCK_EX) == 0) return;
    }
    const int reason = errno;
    close(descriptor_);
    fail("cannot lock {}: {}", path.string(), std::strerror(reason));
  }
  ~FileLock() { close(descriptor_); }
  FileLock(const FileLock&) = delete;
  FileLock& operator=(const FileLock&) = delete;

 private:
  int descriptor_;
};

std::string hash_of(const fs::path& path, bool is_lfs) {
  constexpr size_t kPiece = 16 << 20;
  const MappedFile file(path);
  const std::unique_ptr<EVP_MD_CTX, decltype(&EVP_MD_CTX_free)> context(EVP_MD_CTX_new(), EVP_MD_CTX_free);
  require(context && EVP_DigestInit(context.get(), is_lfs ? EVP_sha256() : EVP_sha1()) == 1,
          "OpenSSL cannot compute hashes");
  if (!is_lfs) {
    const std::string git_header = fmt::format("blob {}", file.bytes().size());
    EVP_DigestUpdate(context.get(), git_header.c_str(), git_header.size() + 1);
  }
  for (size_t start = 0; start < file.bytes().size(); start += kPiece) {
    const auto piece = file.bytes().subspan(start, std::min(kPiece, file.bytes().size() - start));
    EVP_DigestUpdate(context.get(), piece.data(), piece.size());
    release_pages(piece);
  }
  unsigned char digest[EVP_MAX_MD_SIZE];
  unsigned size = 0;
  EVP_DigestFinal(context.get(), digest, &size);
  std::string hex;
  for (unsigned i = 0; i < size; ++i) hex += fmt::format("{:02x}", digest[i]);
  return hex;
}

void fetch_rest(const std::string& url, int64_t size, OutputFile& file, const std::function<void()>& report) {
  const auto attempt = [&] {
    if (file.size() >= size) return Response{};
    bool is_first = true;
    Response response = http_get({url, token(), file.size()}, [&](long status, std::string_view bytes) {
      if (std::exchange(is_first, false) && status != 206) file.clear();
      if (file.size() + std::ssize(bytes) > size) {
        file.clear();
        fail("{} sent more than the {} bytes that the listing gives", url, size);
      }
      file.write(bytes);
      report();
    });
    if (response.fault.empty() && file.size() < size) {
      response.fault = fmt::format("it ended after {} of {} bytes", file.size(), size);
    }
    return response;
  };
  with_retries(url, attempt, [&] { return file.size(); });
}

void fetch_blob(const std::string& url, const Entry& entry, const fs::path& blob,
                const std::function<void(int64_t done)>& report) {
  fs::create_directories(blob.parent_path());
  const fs::path partial = blob.string() + ".incomplete";
  OutputFile file(blob, partial);
  // If the hash is wrong after resuming, the part from before may be to blame.
  for (int attempts = file.size() > 0 ? 2 : 1;;) {
    fetch_rest(url, entry.size, file, [&] { report(file.size()); });
    const std::string hash = hash_of(partial, !entry.lfs_sha256.empty());
    if (hash == entry.hash()) break;
    file.clear();
    require(--attempts > 0, "{} arrived with the hash {}, but should have {}", url, hash, entry.hash());
  }
  file.commit();
}

}  // namespace

Revision fetch_main(const std::string& id) {
  try {
    std::string url = fmt::format("{}/api/models/{}/revision/main", endpoint(), id);
    Revision revision{get_json(url)->at("sha")};
    require(is_hash(revision.commit, 40), "the hub gave the malformed commit {}", in_quotes(revision.commit));
    url = fmt::format("{}/api/models/{}/tree/{}?recursive=true", endpoint(), id, revision.commit);
    for (int page = 0; !url.empty(); ++page) {
      require(page < kMaxPages, "the listing goes on past {} pages", kMaxPages);
      add_entries(*get_json(url), revision.files);
    }
    return revision;
  } catch (const json::exception& error) {
    fail("{} does not answer as a hub does: {}", endpoint(), error.what());
  }
}

void download(const std::string& id, const Revision& revision, const std::string& path, const Progress& progress) {
  const CachedRepository cache(id);
  if (cache.has_file(revision, path)) return;
  const Entry& entry = revision.files.at(path);
  const FileLock lock(cache.lock(entry));
  if (!cache.has_blob(entry)) {
    const std::string url = fmt::format("{}/{}/resolve/{}/{}", endpoint(), id, revision.commit, escape_path(path));
    fetch_blob(url, entry, cache.blob(entry), [&](int64_t done) {
      if (progress) progress(path, done, entry.size);
    });
  }
  cache.link(revision, path);
}

}  // namespace skerry::hub
