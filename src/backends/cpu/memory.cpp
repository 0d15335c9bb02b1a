#include "backends/cpu/memory.h"

#include <sys/mman.h>
#include <unistd.h>

#include <cstdint>

#include "base/math.h"

namespace skerry::cpu {
namespace {

constexpr size_t kHugePage = size_t{2} << 20, kSlabBytes = size_t{256} << 20;

void advise(std::span<const std::byte> mapped, int advice) {
  const auto start = reinterpret_cast<uintptr_t>(mapped.data());
  const uintptr_t before = start % sysconf(_SC_PAGESIZE);
  madvise(reinterpret_cast<void*>(start - before), before + mapped.size(), advice);
}

}  // namespace

Bytes allocate(size_t bytes) {
  const size_t length = bytes + kHugePage + kTensorAlignment;
  void* mapping = mmap(nullptr, length, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  require(mapping != MAP_FAILED, "cpu: out of memory for {} MiB", divide_up(bytes, size_t{1} << 20));
  auto* start = reinterpret_cast<std::byte*>(round_up(reinterpret_cast<uintptr_t>(mapping), kHugePage));
#if defined(MADV_HUGEPAGE)
  madvise(start, bytes / kHugePage * kHugePage, MADV_HUGEPAGE);
#endif
  return {start, [mapping, length](std::byte*) { munmap(mapping, length); }};
}

Bytes Slabs::allocate(size_t bytes) {
  if (bytes > kSlabBytes / 8) return cpu::allocate(bytes);
  Bytes slab = slab_.lock();
  if (!slab || used_ + bytes > kSlabBytes) {
    slab_ = slab = cpu::allocate(kSlabBytes);
    used_ = 0;
  }
  Bytes piece(slab, slab.get() + used_);
  used_ += round_up(bytes, static_cast<size_t>(sysconf(_SC_PAGESIZE)));  // a GPU pins whole pages
  return piece;
}

void drop_pages(std::span<const std::byte> mapped) { advise(mapped, MADV_DONTNEED); }
void fetch_pages(std::span<const std::byte> mapped) { advise(mapped, MADV_WILLNEED); }

}  // namespace skerry::cpu
