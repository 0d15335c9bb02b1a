#include "backends/metal/context.h"

#include <unistd.h>

#include <algorithm>

#include "base/bytes.h"
#include "base/math.h"

namespace skerry::metal {

Context::Context(std::unique_ptr<Driver> opened, const MetalOptions& options)
    : driver(std::move(opened)),
      options(options),
      allocator(*driver),
      pipelines(*driver),
      abilities(probe(*driver, pipelines, options.tensors)),
      capture(*driver, options.captured_run),
      placeholder(allocator.allocate(0, "a placeholder")) {}

VariableBuffer::VariableBuffer(std::shared_ptr<Context> home, const Variable& variable) : context(std::move(home)) {
  const HostTensor source = read_source(variable);
  const auto address = reinterpret_cast<uintptr_t>(source.bytes.data());
  // Kernels read no more than four bytes as one.
  if (source.mapped && !source.bytes.empty() && !is_mutable(variable.use) && address % sizeof(float) == 0) {
    const auto page = static_cast<size_t>(sysconf(_SC_PAGESIZE));
    offset = address % page;
    file = source.owner;
    allocation = context->allocator.wrap({source.bytes.data() - offset, round_up(offset + source.bytes.size(), page)},
                                         variable.name);
  } else {
    allocation = context->allocator.allocate(byte_size(variable.type, variable.shape.elements()), variable.name);
    copy_bytes(source.bytes, allocation.memory->contents());
  }
}

}  // namespace skerry::metal
