// The tokens are encoded once for each weight format among the parts.
#include <ranges>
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
      encodings_.emplace_back(machine.kernels, part.weights.type, tokens_, 1, columns_, shared_bytes());
    }
    plan_tasks(machine.threads);
  }

  size_t shared_bytes() const { return encodings_.empty() ? 0 : encodings_.back().end(); }

  size_t thread_bytes() const { return std::ranges::max(encodings_ | std::views::transform(&Encoding::thread_bytes)); }

  void operator()(const Frame& frame) const {
    frame.for_ranges(tokens_, columns_, [&](int64_t begin, int64_t end, int thread) {
      for (int64_t token = begin; token < end; ++token) {
        const float* x = normalised_row(frame, step_.x, step_.norm, token, thread);
        for (const Encoding& encoding : encodings_) encoding.encode(frame, x, token);
      }
    });
    frame.for_each(std::ssize(tasks_), [&](int64_t index, int thread) {
      tasks_[index].for_pieces(band_rows_, [&](const ProductTask& piece) { run(frame, piece, thread); });
    });
  }

 private:
  int64_t rows(int64_t part) const { return step_.parts[part].weights.shape[0]; }

  void plan_tasks(int threads) {
    const int64_t parts = step_.gate ? 1 : std::ssize(step_.parts);
    int64_t bands = 0;
    for (int64_t part = 0; part < parts; ++part) bands += divide_up(rows(part), band_rows_);
    // A router has fewer bands than there are threads, so its tokens are cut finer.
    constexpr int64_t kFewestTokens = 48;
    const int64_t wanted = std::min(threads / std::max<int64_t>(bands, 1), tokens_ / kFewestTokens);
    const int64_t blocks = std::max(wanted, divide_up(tokens_, kProductTokens));
    const int64_t block_tokens = divide_up(tokens_, blocks);
    TaskCutter cutter{threads, band_rows_ * columns_, bands * blocks};
    for (int64_t token = 0; token < tokens_; token += block_tokens) {
      const int tokens = static_cast<int>(std::min(block_tokens, tokens_ - token));
      for (int64_t part = 0; part < parts; ++part) {
        cutter.cut({part, 0, divide_up(rows(part), band_rows_), token, tokens},
                   [&](const ProductTask& task) { tasks_.push_back(task); });
      }
    }
  }

  void run(const Frame& frame, const ProductTask& piece, int thread) const {
    float* sums = frame.thread_memory(thread);
    const auto multiply = [&](const MatmulStep::Part& part, float* into) {
      std::ranges::find(encodings_, part.weights.type, &Encoding::type)
          ->multiply(frame, part.weights, part.bias, 0, piece, thread, into);
    };
    multiply(step_.parts[piece.matrix], sums);
    if (step_.gate) {
      const int64_t count = piece.bands * piece.tokens * band_rows_;
      const float* const both[] = {sums, sums + count};
      multiply(step_.parts[1], sums + count);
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
  return {matmul, matmul.shared_bytes(), matmul.thread_bytes()};
}

}  // namespace skerry::cpu
