#pragma once

#include <cstddef>
#include <filesystem>
#include <list>
#include <span>
#include <string_view>

namespace skerry {

// A file that appears under its name only when it is complete. Until then it is written under another.
class OutputFile {
 public:
  // What is written is removed unless commit() is reached.
  explicit OutputFile(const std::filesystem::path& path);
  // Continues `partial`, and leaves it for the next attempt unless commit() is reached.
  OutputFile(std::filesystem::path path, std::filesystem::path partial);
  ~OutputFile();
  OutputFile(const OutputFile&) = delete;
  OutputFile& operator=(const OutputFile&) = delete;

  int64_t size() const { return size_; }
  void write(std::span<const std::byte> bytes);
  void write(std::string_view text) { write(std::as_bytes(std::span(text))); }
  void clear();

  // Waits for the disk, and then replaces whatever has the name.
  void commit();

  // Commits them all. After a failure, every name has what it had before.
  static void commit(std::list<OutputFile>& files);

 private:
  void sync();
  void take_name();
  void open_partial(int flags);
  void check(bool succeeded) const;

  std::filesystem::path path_, partial_;
  bool keep_partial_;
  int descriptor_ = -1;
  int64_t size_ = 0;
};

}  // namespace skerry
