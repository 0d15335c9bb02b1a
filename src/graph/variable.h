#pragma once

#include <functional>
#include <memory>
#include <string>

#include "graph/host_tensor.h"

namespace skerry {

class Buffer;

// How a variable is used, which decides how a device may lay it out.
enum class Use {
  plain,   // dense, as on the host
  matmul,  // a matrix that only matmul and get_rows read, so a device may repack it without loss
  cache,   // [pages, heads, page size, head size], which only attention touches. A device orders each page as it likes
};

// A tensor that outlives graphs and plans: a weight or a cache. It takes no memory until a plan needs it.
struct Variable {
  std::string name;
  Type type = Type::F32;
  Shape shape;
  Use use = Use::plain;
  std::function<HostTensor()> source;  // empty for a variable that starts as zeros
  std::shared_ptr<Buffer> buffer;      // set by the first plan that uses it, on that plan's device
  uint64_t device_id = 0;              // that device's id()
};

// What the source gives, checked against the variable's type and size. It has no bytes where there is no source.
HostTensor read_source(const Variable& variable);

}  // namespace skerry
