#include "files/output_file.h"

#include <fcntl.h>
#include <unistd.h>

#include <cerrno>
#include <cstdio>
#include <cstring>
#include <random>

#include "base/error.h"

namespace skerry {
namespace {

std::filesystem::path name_beside(const std::filesystem::path& path, const char* extension) {
  return path.parent_path() / ("skerry-" + std::to_string(std::random_device()()) + extension);
}

// Keeps what a name holds, and unless it is told otherwise puts that back. A name that held nothing is removed.
class Undo {
 public:
  explicit Undo(const std::filesystem::path& path) : path_(path), old_(name_beside(path, ".previous")) {
    had_file_ = std::rename(path_.c_str(), old_.c_str()) == 0;
    if (!had_file_ && errno != ENOENT) fail("cannot replace {}: {}", path_.string(), std::strerror(errno));
  }
  Undo(const Undo&) = delete;

  ~Undo() {
    if (!wanted_) {
      unlink(old_.c_str());
    } else if (had_file_) {
      std::rename(old_.c_str(), path_.c_str());
    } else {
      unlink(path_.c_str());
    }
  }

  void dismiss() { wanted_ = false; }

 private:
  std::filesystem::path path_, old_;
  bool had_file_, wanted_ = true;
};

}  // namespace

OutputFile::OutputFile(const std::filesystem::path& path)
    : path_(path), partial_(name_beside(path, ".incomplete")), keep_partial_(false) {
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
  sync();
  take_name();
}

void OutputFile::commit(std::list<OutputFile>& files) {
  for (OutputFile& file : files) file.sync();
  std::list<Undo> undos;
  for (OutputFile& file : files) {
    if (&file != &files.back()) undos.emplace_back(file.path_);
    file.take_name();
  }
  for (Undo& undo : undos) undo.dismiss();
}

void OutputFile::sync() { check(fsync(descriptor_) == 0); }

void OutputFile::take_name() { check(std::rename(partial_.c_str(), path_.c_str()) == 0); }

void OutputFile::check(bool succeeded) const {
  if (!succeeded) fail("cannot write {}: {}", path_.string(), std::strerror(errno));
}

}  // namespace skerry
