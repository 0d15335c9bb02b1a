// The ops that read a matrix in any weight format.
#include <algorithm>
#include <numeric>

#include "backends/reference/products.h"

namespace skerry::reference {
namespace {

void multiply(const Product& product, Memory& memory) {
  const int64_t rows = product.matrix.shape[0], columns = product.matrix.shape[1];
  std::vector<double> x;
  for (const Product::Rows& pair : product.rows) {
    x.insert(x.end(), memory.at(product.x) + pair.x * columns, memory.at(product.x) + (pair.x + 1) * columns);
  }
  float* out = memory.at(product.out);
  std::vector<float> weights(columns);
  for (int64_t row = 0; row < rows; ++row) {
    unpack_row(product.matrix, row, memory, weights);
    for (size_t i = 0; i < product.rows.size(); ++i) {
      out[product.rows[i].out * rows + row] =
          std::transform_reduce(weights.begin(), weights.end(), &x[i * columns], 0.0);
    }
  }
}

}  // namespace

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

Product product_of(const MatmulStep& step) {
  Product product{step.x, step.parts[0].weights, step.parts[0].out, {}};
  for (int64_t token = 0; token < step.x.shape[0]; ++token) product.rows.push_back({token, token});
  return product;
}

std::vector<Product> products_of(const ExpertsStep& step, Memory& memory) {
  const Operand& weights = step.parts[0].weights;
  std::vector<Product> products(weights.shape[0], {step.x, weights, step.out, {}});
  for (size_t expert = 0; expert < products.size(); ++expert) {
    Operand& matrix = products[expert].matrix;
    matrix.shape = {weights.shape[1], weights.shape[2]};
    matrix.offset += expert * byte_size(matrix.type, matrix.shape.elements());
  }
  for (int64_t slot = 0; slot < step.choices.shape.elements(); ++slot) {
    const int32_t expert = memory.at<int32_t>(step.choices)[slot];
    const int64_t row = step.x.shape.rank() == 3 ? slot : slot / step.choices.shape[1];
    if (expert >= 0 && expert < weights.shape[0]) products[expert].rows.push_back({row, slot});
  }
  std::erase_if(products, [](const Product& product) { return product.rows.empty(); });
  return products;
}

void run(const MatmulStep& step, Memory& memory) { multiply(product_of(step), memory); }

void run(const ExpertsStep& step, Memory& memory) {
  std::fill_n(memory.at(step.out), step.out.shape.elements(), 0.0f);
  for (const Product& product : products_of(step, memory)) multiply(product, memory);
}

}  // namespace skerry::reference
