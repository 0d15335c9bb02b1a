#pragma once

#include <cstddef>
#include <filesystem>
#include <span>
#include <string_view>

namespace skerry {

// A whole file, mapped read-only.
class MappedFile {
 public:
  explicit MappedFile(const std::filesystem::path& path);
  ~MappedFile();
  MappedFile(const MappedFile&) = delete;
  MappedFile& operator=(const MappedFile&) = delete;

  std::span<const std::byte> bytes() const { return bytes_; }
  std::string_view text() const { return {reinterpret_cast<const char*>(bytes_.data()), bytes_.size()}; }

 private:
  std::span<const std::byte> bytes_;
};

// Gives back the memory of the whole pages within a part of a MappedFile. They are read again if touched.
void release_pages(std::span<const std::byte> mapped);

}  // namespace skerry
