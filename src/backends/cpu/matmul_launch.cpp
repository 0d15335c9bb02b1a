// The tokens are encoded once for each weight format among the parts.
#include <vector>

#include "backends/cpu/products.h"

namespace skerry::cpu {
namespace {

class Matmul {
 public:
  Matmul(const MatmulStep& step, const Machine& machine)
      : step_(step), tokens_(step.x.shape[0]), columns_(step.x.shape[1]), band_rows_(machine.kernels.band_rows()) {
    for (const MatmulStep::Part& part : step.parts) {
      if (std::ranges::count(encodings_, part.weights.type, &Encoding::type) > 0) continue;
      encodings_.emplace_back(machine.kernels, part.weights.type, tokens_, columns_, shared_bytes());
    }
    plan_tasks(machine.threads);
  }

  size_t shared_bytes() const { return encodings_.empty() ? 0 : encodings_.back().end(); }

  void operator()(const Frame& frame) const {
    frame.for_ranges(tokens_, columns_, [&](int64_t begin, int64_t end, int thread) {
      for (int64_t token = begin; token < end; ++token) {
        const float* x = normalised_row(frame, step_.x, step_.norm, token, thread);
        for (const Encoding& encoding : encodings_) encoding.encode(frame, x, token);
      }
    });
    frame.for_each(std::ssize(tasks_), [&](int64_t index, int thread) {
      tasks_[index].for_pieces(band_rows_,
                               [&](const ProductTask& piece) { run(frame, piece, frame.thread_memory(thread)); });
    });
  }

 private:
  int64_t rows(int64_t part) const { return step_.parts[part].weights.shape[0]; }

  void plan_tasks(int threads) {
    const int64_t parts = step_.gate ? 1 : std::ssize(step_.parts);
    const int64_t blocks = divide_up(tokens_, kProductTokens), block_tokens = divide_up(tokens_, blocks);
    TaskCutter cutter{threads, band_rows_ * columns_, 0};
    for (int64_t part = 0; part < parts; ++part) cutter.bands_left += divide_up(rows(part), band_rows_) * blocks;
    for (int64_t token = 0; token < tokens_; token += block_tokens) {
      const int tokens = static_cast<int>(std::min(block_tokens, tokens_ - token));
      for (int64_t part = 0; part < parts; ++part) {
        cutter.cut({part, 0, divide_up(rows(part), band_rows_), token, tokens},
                   [&](const ProductTask& task) { tasks_.push_back(task); });
      }
    }
  }

  void multiply(const Frame& frame, const MatmulStep::Part& part, const ProductTask& piece, float* sums) const {
    const std::span<const float> bias(frame.at(part.bias), part.bias ? part.weights.shape[0] : 0);
    std::ranges::find(encodings_, part.weights.type, &Encoding::type)
        ->multiply(frame, frame.at<std::byte>(part.weights), bias, piece, sums);
  }

  void run(const Frame& frame, const ProductTask& piece, float* sums) const {
    multiply(frame, step_.parts[piece.matrix], piece, sums);
    if (step_.gate) {
      const int64_t count = piece.bands * piece.tokens * band_rows_;
      const float* const both[] = {sums, sums + count};
      multiply(frame, step_.parts[1], piece, sums + count);
      frame.kernels.map(*step_.gate, both, count, sums);
      frame.kernels.map(portable::Multiply{}, both, count, sums);
    }
    const int64_t stride = rows(piece.matrix), row = piece.first_band * band_rows_;
    const int64_t at = piece.first_token * stride + row;
    frame.kernels.store_sums(sums, piece.tokens, static_cast<int>(std::min(piece.bands * band_rows_, stride - row)),
                             step_.residual ? frame.at(step_.residual) + at : nullptr,
                             frame.at(step_.parts[piece.matrix].out) + at, stride);
  }

  MatmulStep step_;
  int64_t tokens_, columns_;
  int band_rows_;
  std::vector<Encoding> encodings_;
  std::vector<ProductTask> tasks_;
};

}  // namespace

Launch make_launch(const MatmulStep& step, const Machine& machine) {
  const Matmul matmul(step, machine);
  return {matmul, matmul.shared_bytes(), product_thread_bytes(step.x.shape[1])};
}

}  // namespace skerry::cpu
