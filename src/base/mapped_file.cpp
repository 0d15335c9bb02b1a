#include "base/mapped_file.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <unistd.h>

#include <cerrno>
#include <cstdint>
#include <cstring>

#include "base/error.h"
#include "base/math.h"

namespace skerry {

MappedFile::MappedFile(const std::filesystem::path& path) {
  std::error_code fault;
  const size_t size = std::filesystem::file_size(path, fault);  // also refuses folders and pipes
  require(!fault, "cannot read {}: {}", path.string(), fault.message());
  if (size == 0) return;
  const int descriptor = open(path.c_str(), O_RDONLY | O_CLOEXEC);
  if (descriptor < 0) fail("cannot read {}: {}", path.string(), std::strerror(errno));
  const void* start = mmap(nullptr, size, PROT_READ, MAP_SHARED, descriptor, 0);
  const int reason = errno;
  close(descriptor);
  require(start != MAP_FAILED, "cannot map the {} bytes of {}: {}", size, path.string(), std::strerror(reason));
  bytes_ = {static_cast<const std::byte*>(start), size};
}

MappedFile::~MappedFile() {
  if (!bytes_.empty()) munmap(const_cast<std::byte*>(bytes_.data()), bytes_.size());
}

void release_pages(std::span<const std::byte> mapped) {
  const auto page = static_cast<uintptr_t>(sysconf(_SC_PAGESIZE));
  const auto start = reinterpret_cast<uintptr_t>(mapped.data());
  const uintptr_t first = round_up(start, page), last = (start + mapped.size()) / page * page;
  if (first < last) madvise(reinterpret_cast<void*>(first), last - first, MADV_DONTNEED);
}

}  // namespace skerry
