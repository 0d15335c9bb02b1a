// The ops that read a matrix in any weight format.
#include <algorithm>
#include <numeric>

#include "backends/reference/kernels.h"

namespace skerry::reference {

void unpack_row(const Operand& matrix, int64_t row, Memory& memory, std::span<float> out) {
  unpack(matrix.type, memory.address(matrix) + row * byte_size(matrix.type, matrix.shape[1]), out);
}

void run(const GetRowsStep& step, Memory& memory) {
  const size_t columns = step.table.shape[1];
  for (int64_t i = 0; i < step.indices.shape[0]; ++i) {
    const int32_t row = memory.at<int32_t>(step.indices)[i];
    const std::span<float> out(memory.at(step.out) + i * columns, columns);
    if (row >= 0 && row < step.table.shape[0]) {
      unpack_row(step.table, row, memory, out);
    } else {
      std::ranges::fill(out, 0.0f);
    }
  }
}

void run(const MatmulStep& step, Memory& memory) {
  const MatmulStep::Part& part = step.parts[0];
  const int64_t tokens = step.x.shape[0], rows = part.weights.shape[0], columns = part.weights.shape[1];
  const std::vector<double> x(memory.at(step.x), memory.at(step.x) + tokens * columns);
  float* out = memory.at(part.out);
  std::vector<float> weights(columns);
  for (int64_t row = 0; row < rows; ++row) {
    unpack_row(part.weights, row, memory, weights);
    for (int64_t token = 0; token < tokens; ++token) {
      out[token * rows + row] = std::transform_reduce(weights.begin(), weights.end(), &x[token * columns], 0.0);
    }
  }
}

}  // namespace skerry::reference
