#include "files/output_file.h"

#include <fcntl.h>
#include <unistd.h>

#include <cerrno>
#include <cstdio>
#include <cstring>
#include <random>

#include "base/error.h"

namespace skerry {

OutputFile::OutputFile(const std::filesystem::path& path)
    : path_(path),
      partial_(path.parent_path() / ("skerry-" + std::to_string(std::random_device()()) + ".incomplete")),
      keep_partial_(false) {
  open_partial(O_EXCL);
}

OutputFile::OutputFile(std::filesystem::path path, std::filesystem::path partial)
    : path_(std::move(path)), partial_(std::move(partial)), keep_partial_(true) {
  open_partial(0);
}

OutputFile::~OutputFile() {
  close(descriptor_);
  if (!keep_partial_) unlink(partial_.c_str());
}

void OutputFile::open_partial(int flags) {
  require(!std::filesystem::exists(path_) || std::filesystem::is_regular_file(path_),
          "cannot write {}: it exists and is not a plain file", path_.string());
  descriptor_ = open(partial_.c_str(), O_WRONLY | O_CREAT | O_APPEND | O_CLOEXEC | flags, 0666);
  check(descriptor_ >= 0);
  size_ = lseek(descriptor_, 0, SEEK_END);
}

void OutputFile::write(std::span<const std::byte> bytes) {
  while (!bytes.empty()) {
    const ssize_t written = ::write(descriptor_, bytes.data(), bytes.size());
    if (written < 0 && errno == EINTR) continue;
    check(written >= 0);
    bytes = bytes.subspan(written);
    size_ += written;
  }
}

void OutputFile::clear() {
  check(ftruncate(descriptor_, 0) == 0);
  size_ = 0;
}

void OutputFile::commit() {
  check(fsync(descriptor_) == 0);
  check(std::rename(partial_.c_str(), path_.c_str()) == 0);
}

void OutputFile::check(bool succeeded) const {
  if (!succeeded) fail("cannot write {}: {}", path_.string(), std::strerror(errno));
}

}  // namespace skerry
