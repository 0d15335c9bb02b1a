#pragma once

#include <cstddef>
#include <memory>
#include <span>
#include <vector>

#include "graph/shape.h"
#include "graph/type.h"

namespace skerry {

// Dense, read-only values in host memory. Blocks of a weight format run along the last axis.
struct HostTensor {
  Type type = Type::F32;
  Shape shape;
  std::span<const std::byte> bytes;
  std::shared_ptr<const void> owner;  // keeps the bytes alive
  bool mapped = false;                // the bytes are a file's pages, which may be dropped and read again

  template <class T>
  static HostTensor from(Type type, const Shape& shape, std::vector<T> values) {
    auto owned = std::make_shared<const std::vector<T>>(std::move(values));
    return {type, shape, std::as_bytes(std::span(*owned)), owned};
  }
};

}  // namespace skerry
