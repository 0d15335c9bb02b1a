// What the launchers of matmul and of experts share. Each has two stages: the tokens are normalised and encoded, and
// then tasks multiply a range of bands by a range of tokens. One task makes each sum whole, so it does not matter which
// thread claims it.
#pragma once

#include "backends/cpu/launch.h"
#include "backends/cpu/packing.h"

namespace skerry::cpu {

// A product's sums, and the records of one chunk, fit in the second-level cache.
inline constexpr int kProductRows = 128, kProductTokens = 256;

// A thread's memory holds a normalised row, or else two pieces' sums and then a band that it repacks.
inline constexpr size_t kSumsBytes = size_t{2} * kProductRows * kProductTokens * sizeof(float);

struct ProductTask {
  int64_t matrix;  // which part, or which expert
  int64_t first_band, bands, first_token;
  int tokens;

  // Calls run(piece) on pieces of at most kProductRows rows.
  template <class Run>
  void for_pieces(int band_rows, const Run& run) const {
    const int64_t step = kProductRows / band_rows;
    for (int64_t done = 0; done < bands; done += step) {
      run(ProductTask{matrix, first_band + done, std::min(bands - done, step), first_token, tokens});
    }
  }
};

// Tasks shrink as the work runs out: long ones keep memory streaming, and short ones let the threads end together.
struct TaskCutter {
  int threads;
  int64_t band_weights;
  int64_t bands_left;  // of all that it will be given

  template <class Add>
  void cut(ProductTask whole, const Add& add) {
    constexpr int64_t kLeastWork = 131072;  // in weights times tokens
    const int64_t fewest = divide_up(kLeastWork, band_weights * whole.tokens);
    while (whole.bands > 0) {
      ProductTask task = whole;
      task.bands = std::min(whole.bands, std::max(fewest, bands_left / (2 * threads)));
      add(task);
      whole.first_band += task.bands;
      whole.bands -= task.bands;
      bands_left -= task.bands;
    }
  }
};

// The records of all tokens for one format: [chunk, token], at an offset in the shared memory. The
// tokens are shared among some matrices.
class Encoding {
 public:
  Encoding(const Kernels& kernels, Type type, int64_t tokens, int64_t matrices, int64_t columns, size_t offset)
      : band_{type, kernels.band_rows(), columns},
        band_bytes_(band_.bytes()),
        kernel_(kernels.matmul(type, tokens / std::max<int64_t>(matrices, 1))),
        offset_(offset),
        chunk_stride_(tokens * kernel_.record_bytes),
        chunks_(divide_up(columns, kernel_.chunk_columns)) {}

  Type type() const { return band_.type; }
  size_t thread_bytes() const { return std::max(band_.columns * sizeof(float), kSumsBytes + band_bytes_); }
  size_t end() const { return offset_ + round_up(chunks_ * chunk_stride_, kTensorAlignment); }

  void encode(const Frame& frame, const float* x, int64_t token) const {
    kernel_.encode(x, band_.columns, records(frame, token), chunk_stride_);
  }

  void copy(const Frame& frame, int64_t from, int64_t to) const {
    for (size_t at = 0; at < chunks_ * chunk_stride_; at += chunk_stride_) {
      std::copy_n(records(frame, from) + at, kernel_.record_bytes, records(frame, to) + at);
    }
  }

  // Leaves a piece's product, plus any bias, in `sums`: [bands, tokens, band rows]. `matrix` chooses among experts.
  void multiply(const Frame& frame, const Operand& weights, const Operand& bias, int64_t matrix,
                const ProductTask& piece, int thread, float* sums) const {
    const int64_t rows = weights.shape[-2], first_row = piece.first_band * band_.rows;
    std::fill_n(sums, piece.bands * piece.tokens * band_.rows, 0.0f);
    for (int64_t i = 0; bias && i < piece.bands * piece.tokens; ++i) {
      const int64_t row = first_row + i / piece.tokens * band_.rows;
      std::copy_n(frame.at(bias) + matrix * rows + row, std::min<int64_t>(band_.rows, rows - row),
                  sums + i * band_.rows);
    }
    Product product{.band_count = static_cast<int>(piece.bands),
                    .columns = band_.columns,
                    .records = records(frame, piece.first_token),
                    .chunk_stride = chunk_stride_,
                    .tokens = piece.tokens,
                    .sums = sums};
    const std::byte* first = frame.at<std::byte>(weights);
    if (in_bands(weights)) {
      product.bands = first + (matrix * divide_up(rows, band_.rows) + piece.first_band) * band_bytes_;
      kernel_.multiply(product);
    } else {
      const size_t row_bytes = byte_size(band_.type, band_.columns);
      multiply_mapped(product, first + (matrix * rows + first_row) * row_bytes,
                      std::min(piece.bands * band_.rows, rows - first_row),
                      frame.thread_memory<std::byte>(thread) + kSumsBytes);
    }
  }

 private:
  // Repacks a file's rows a band at a time.
  void multiply_mapped(Product product, const std::byte* source, int64_t rows, std::byte* band) const {
    const size_t row_bytes = byte_size(band_.type, band_.columns);
    fetch_pages({source, rows * row_bytes});
    product.bands = band;
    product.band_count = 1;
    for (int64_t row = 0; row < rows; row += band_.rows, product.sums += product.tokens * band_.rows) {
      pack_band(band_, source + row * row_bytes, static_cast<int>(std::min<int64_t>(band_.rows, rows - row)), band);
      kernel_.multiply(product);
    }
  }

  std::byte* records(const Frame& frame, int64_t token) const {
    return frame.shared + offset_ + token * kernel_.record_bytes;
  }

  BandShape band_;
  size_t band_bytes_;
  MatmulKernel kernel_;
  size_t offset_, chunk_stride_, chunks_;
};

// A row of x after any norm, for which it uses the thread's memory.
inline const float* normalised_row(const Frame& frame, const Operand& x, const FusedNorm& norm, int64_t row,
                                   int thread) {
  const float* values = frame.at(x) + row * x.shape[-1];
  if (!norm.weight) return values;
  frame.normalise(norm, values, x.shape[-1], frame.thread_memory(thread));
  return frame.thread_memory(thread);
}

}  // namespace skerry::cpu
