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
  matmul,  // a matrix, or one for each expert, that only products and get_rows read. A device may repack it
  cache,   // [pages, heads, page size, head size], which only attention touches. A device orders each page as it likes
  state,   // [slots, ...], dense, which only delta_net touches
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

// Whether steps write it.
inline bool is_mutable(Use use) { return use == Use::cache || use == Use::state; }

// What the source gives, checked against the variable's type and size. It has no bytes where there is no source.
HostTensor read_source(const Variable& variable);

}  // namespace skerry
