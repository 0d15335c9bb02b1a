// Two stages: the tokens are normalised and encoded once for each weight format, and then tasks multiply a range of
// bands by a range of tokens. One task makes each sum whole, so it does not matter which thread claims it.
#include <algorithm>
#include <vector>

#include "backends/cpu/launch.h"
#include "backends/cpu/packing.h"

namespace skerry::cpu {
namespace {

// A product's sums, and the records of one chunk, fit in the second-level cache.
constexpr int kProductRows = 128, kProductTokens = 256;
constexpr int kProductSums = kProductRows * kProductTokens;

// The least work that is worth a task, in weights times tokens.
constexpr int64_t kTaskWork = 131072;

class Matmul {
 public:
  Matmul(const MatmulStep& step, const Machine& machine)
      : step_(step), tokens_(step.x.shape[0]), columns_(step.x.shape[1]), band_rows_(machine.kernels.band_rows()) {
    for (const MatmulStep::Part& part : step.parts) add_encoding(part.weights.type, machine.kernels);
    plan_tasks(machine.threads);
  }

  size_t shared_bytes() const { return record_bytes_; }
  size_t thread_bytes() const { return std::max<size_t>(columns_, 2 * kProductSums) * sizeof(float); }

  void operator()(const Frame& frame) const {
    frame.for_ranges(tokens_, columns_, [&](int64_t begin, int64_t end, int thread) {
      for (int64_t token = begin; token < end; ++token) encode(frame, token, frame.thread_memory(thread));
    });
    frame.for_each(std::ssize(tasks_), [&](int64_t index, int thread) {
      const int step = kProductRows / band_rows_;
      for (Task piece = tasks_[index]; piece.bands > 0; piece.first_band += step, piece.bands -= step) {
        Task product = piece;
        product.bands = std::min<int64_t>(piece.bands, step);
        run(frame, product, frame.thread_memory(thread));
      }
    });
  }

 private:
  // The records of all tokens for one format: [chunk, token], at `offset` in the shared memory.
  struct Encoding {
    Type type;
    MatmulKernel kernel;
    size_t offset, chunk_stride, band_bytes;
  };

  struct Task {
    size_t part;
    int64_t first_band, bands, first_token;
    int tokens;
  };

  void add_encoding(Type type, const Kernels& kernels) {
    if (std::ranges::count(encodings_, type, &Encoding::type) > 0) return;
    const MatmulKernel kernel = kernels.matmul(type);
    const size_t chunk_stride = tokens_ * kernel.record_bytes;
    encodings_.push_back({type, kernel, record_bytes_, chunk_stride, BandShape{type, band_rows_, columns_}.bytes()});
    record_bytes_ += round_up(divide_up(columns_, kernel.chunk_columns) * chunk_stride, kTensorAlignment);
  }

  int64_t rows(size_t part) const { return step_.parts[part].weights.shape[0]; }

  // Tasks shrink as the work runs out: long ones keep memory streaming, and short ones let the threads end together.
  void plan_tasks(int threads) {
    const size_t parts = step_.gate ? 1 : step_.parts.size();
    const int64_t blocks = divide_up(tokens_, kProductTokens), block_tokens = divide_up(tokens_, blocks);
    const int64_t fewest = divide_up(kTaskWork, std::max<int64_t>(1, band_rows_ * columns_ * block_tokens));
    int64_t left = 0;
    for (size_t part = 0; part < parts; ++part) left += divide_up(rows(part), band_rows_) * blocks;
    for (int64_t token = 0; token < tokens_; token += block_tokens) {
      for (size_t part = 0; part < parts; ++part) {
        for (int64_t band = 0, bands = divide_up(rows(part), band_rows_); band < bands;) {
          const int64_t count = std::min(bands - band, std::max(fewest, left / (2 * threads)));
          tasks_.push_back({part, band, count, token, static_cast<int>(std::min(block_tokens, tokens_ - token))});
          band += count;
          left -= count;
        }
      }
    }
  }

  void encode(const Frame& frame, int64_t token, float* normalised) const {
    const float* x = frame.at(step_.x) + token * columns_;
    if (step_.norm.weight) {
      frame.normalise(step_.norm, x, columns_, normalised);
      x = normalised;
    }
    for (const Encoding& encoding : encodings_) {
      encoding.kernel.encode(x, columns_, records(frame, encoding, token), encoding.chunk_stride);
    }
  }

  static std::byte* records(const Frame& frame, const Encoding& encoding, int64_t token) {
    return frame.shared + encoding.offset + token * encoding.kernel.record_bytes;
  }

  // Leaves the part's product and bias in `sums`.
  void multiply(const Frame& frame, const MatmulStep::Part& part, const Task& task, float* sums) const {
    std::fill_n(sums, task.bands * task.tokens * band_rows_, 0.0f);
    for (int64_t i = 0; part.bias && i < task.bands * task.tokens; ++i) {
      const int64_t row = (task.first_band + i / task.tokens) * band_rows_;
      std::copy_n(frame.at(part.bias) + row, std::min<int64_t>(band_rows_, part.weights.shape[0] - row),
                  sums + i * band_rows_);
    }
    const Encoding& encoding = *std::ranges::find(encodings_, part.weights.type, &Encoding::type);
    encoding.kernel.multiply({.bands = frame.at<std::byte>(part.weights) + task.first_band * encoding.band_bytes,
                              .band_count = static_cast<int>(task.bands),
                              .columns = columns_,
                              .records = records(frame, encoding, task.first_token),
                              .chunk_stride = encoding.chunk_stride,
                              .tokens = task.tokens,
                              .sums = sums});
  }

  void run(const Frame& frame, const Task& task, float* sums) const {
    multiply(frame, step_.parts[task.part], task, sums);
    if (step_.gate) {
      const int64_t count = task.bands * task.tokens * band_rows_;
      const float* const both[] = {sums, sums + count};
      multiply(frame, step_.parts[1], task, sums + count);
      frame.kernels.map(*step_.gate, both, count, sums);
      frame.kernels.map(portable::Multiply{}, both, count, sums);
    }
    const int64_t stride = rows(task.part), row = task.first_band * band_rows_, at = task.first_token * stride + row;
    frame.kernels.store_sums(sums, task.tokens, static_cast<int>(std::min(task.bands * band_rows_, stride - row)),
                             step_.residual ? frame.at(step_.residual) + at : nullptr,
                             frame.at(step_.parts[task.part].out) + at, stride);
  }

  MatmulStep step_;
  int64_t tokens_, columns_;
  int band_rows_;
  std::vector<Encoding> encodings_;
  size_t record_bytes_ = 0;
  std::vector<Task> tasks_;
};

}  // namespace

Launch make_launch(const MatmulStep& step, const Machine& machine) {
  const Matmul matmul(step, machine);
  return {matmul, matmul.shared_bytes(), matmul.thread_bytes()};
}

}  // namespace skerry::cpu
