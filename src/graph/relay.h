// What programs may offer beside device.h, for when several run in a row.
#pragma once

#include "graph/device.h"

namespace skerry {

class Relay {
 public:
  // Of a whole tensor, within its region.
  struct Bytes {
    size_t offset, size;
  };
  struct Link {
    Relay* from;  // it runs earlier, and lives as long
    Region region;
    size_t from_offset;
    Bytes to;  // among the inputs
  };

  virtual ~Relay() = default;

  // Whether it can copy from the other's memory without the host.
  virtual bool reaches(const Relay& other) const = 0;

  // Before the first run. It fetches the linked inputs itself, and the host reads none of the `kept` outputs.
  virtual void connect(std::span<const Link> links, std::span<const Bytes> kept) = 0;
};

// Earlier programs of the same device, whose regions are large enough for another to use in turn. Either may be null.
struct LentRegions {
  const Program *inputs = nullptr, *outputs = nullptr;
};

// A device whose programs can borrow. Their inputs then do not keep their values between runs.
class RegionBorrower {
 public:
  virtual ~RegionBorrower() = default;

  virtual std::unique_ptr<Program> compile_over(const Schedule& schedule, const LentRegions& lent) = 0;
};

}  // namespace skerry
