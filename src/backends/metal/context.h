// What a device, its buffers and its programs share, and keep alive between them.
#pragma once

#include "backends/metal/allocator.h"
#include "backends/metal/capture.h"
#include "backends/metal/metal.h"
#include "backends/metal/pipelines.h"
#include "backends/metal/probes.h"

namespace skerry::metal {

struct Context {
  Context(std::unique_ptr<Driver> opened, const MetalOptions& options);

  std::unique_ptr<Driver> driver;
  MetalOptions options;
  Allocator allocator;
  Pipelines pipelines;
  Abilities abilities;
  Capture capture;

  // Programs run one at a time, so they share these for as long as any lives.
  struct Temporaries {
    Allocation scratch, workspace;
  };
  std::weak_ptr<Temporaries> temporaries;

  Allocation placeholder;  // is bound in place of an operand that is absent
};

// A file's pages are used where they lie, and anything else is copied.
struct VariableBuffer final : Buffer {
  VariableBuffer(std::shared_ptr<Context> home, const Variable& variable);

  std::shared_ptr<Context> context;
  std::shared_ptr<const void> file;
  Allocation allocation;
  size_t offset = 0;
};

}  // namespace skerry::metal
