#pragma once

#include <cstddef>
#include <memory>
#include <span>

#include "graph/device.h"

namespace skerry::cpu {

using Bytes = std::shared_ptr<std::byte>;

// Zeros that take no memory until they are touched, in huge pages where the system has them. A kernel may read a
// vector past their end.
Bytes allocate(size_t bytes);

// Allocates side by side, so that small matrices share huge pages. A slab is freed with the last of its pieces.
class Slabs {
 public:
  Bytes allocate(size_t bytes);

 private:
  std::weak_ptr<std::byte> slab_;
  size_t used_ = 0;
};

// Takes a mapped file's pages out of resident memory. They are read again if touched.
void drop_pages(std::span<const std::byte> mapped);

// Starts to read them all at once, where faults would read them a few at a time.
void fetch_pages(std::span<const std::byte> mapped);

struct CpuBuffer : Buffer {
  explicit CpuBuffer(Bytes bytes, bool in_bands = false) : bytes(std::move(bytes)), in_bands(in_bands) {}
  Bytes bytes;
  bool in_bands;  // as layout.h has them, or else as a file would
};

}  // namespace skerry::cpu
