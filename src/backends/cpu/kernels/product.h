// What the kernels of matmul take. They are slow to compile, so they see no op.
#pragma once

#include <cstddef>
#include <cstdint>

#include "graph/type.h"

namespace skerry::cpu {

// Some bands of a matrix times some tokens.
struct Product {
  const std::byte* bands;
  int band_count;
  int64_t columns;
  const std::byte* records;  // of the first token; see MatmulKernel
  size_t chunk_stride;       // bytes from a token's record to its next
  int tokens;
  float* sums;  // [band_count, tokens, band rows], added to
};

// A token's activations are first encoded as one record for each chunk of columns, in the form that suits the format.
struct MatmulKernel {
  int chunk_columns;
  size_t record_bytes;
  void (*encode)(const float* x, int64_t columns, std::byte* records, size_t chunk_stride);
  void (*multiply)(const Product& product);
};

// One way that a target has to make dots. The target's own has no name.
struct MatmulVariant {
  const char* name;
  MatmulKernel (*matmul)(Type type, int64_t tokens);
};

}  // namespace skerry::cpu
