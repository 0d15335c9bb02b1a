// Matmuls and expert matmuls as one thing: matrices, each applied to some rows of x.
#pragma once

#include <vector>

#include "backends/reference/kernels.h"

namespace skerry::reference {

struct Product {
  struct Rows {
    int64_t x, out;
  };

  Operand x, matrix, out;
  std::vector<Rows> rows;
};

Product product_of(const MatmulStep& step);

// One for each expert that is chosen.
std::vector<Product> products_of(const ExpertsStep& step, Memory& memory);

}  // namespace skerry::reference
