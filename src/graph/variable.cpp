#include "graph/variable.h"

#include <fmt/format.h>

namespace skerry {

HostTensor read_source(const Variable& variable) {
  if (!variable.source) return {};
  HostTensor source = variable.source();
  require(source.type == variable.type && source.bytes.size() == byte_size(variable.type, variable.shape.elements()),
          "{}: expected {} {}, but its source gave {} bytes of {}", variable.name, variable.type, variable.shape,
          source.bytes.size(), source.type);
  return source;
}

}  // namespace skerry
