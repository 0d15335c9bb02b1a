// The launchers of get_rows, sampling and collectives.
#include <algorithm>

#include "backends/cpu/launch.h"
#include "backends/cpu/packing.h"
#include "graph/communicator.h"

namespace skerry::cpu {
namespace {

void get_row(const Operand& table, int32_t row, const Frame& frame, std::span<float> out) {
  const std::byte* rows = frame.at<std::byte>(table);
  if (row < 0 || row >= table.shape[0]) {
    std::ranges::fill(out, 0.0f);
  } else if (in_bands(table)) {
    const BandShape band{table.type, frame.kernels.band_rows(), table.shape[1]};
    unpack_row(band, rows + row / band.rows * band.bytes(), row % band.rows, out.data());
  } else {
    unpack(table.type, rows + row * byte_size(table.type, table.shape[1]), out);
  }
}

}  // namespace

Launch make_launch(const GetRowsStep& step, const Machine&) {
  return {[step](const Frame& frame) {
    const int64_t columns = step.out.shape[1];
    frame.for_ranges(step.out.shape[0], columns, [&](int64_t begin, int64_t end, int) {
      for (int64_t i = begin; i < end; ++i) {
        get_row(step.table, frame.at<int32_t>(step.indices)[i], frame,
                std::span(frame.at(step.out) + i * columns, columns));
      }
    });
  }};
}

Launch make_launch(const SampleStep& step, const Machine&) {
  const int64_t vocabulary = step.logits.shape[1], count = step.adjustments.shape[1];
  const auto run = [=](const Frame& frame) {
    frame.for_each(step.logits.shape[0], [&](int64_t row, int thread) {
      const std::span adjustments(frame.at<portable::LogitAdjustment>(step.adjustments) + row * count, count);
      frame.at<int32_t>(step.out)[row] = frame.kernels.sample(
          frame.at(step.logits) + row * vocabulary, static_cast<int32_t>(vocabulary),
          frame.at<portable::SamplingRow>(step.options)[row], adjustments, frame.thread_memory(thread));
    });
  };
  return {.run = run, .thread_bytes = 2 * (vocabulary + 2 * kMaxLanes) * sizeof(float)};
}

Launch make_launch(const CollectiveStep& step, const Machine&) {
  return {[step](const Frame& frame) { run_collective(step, frame.at(step.in), frame.at(step.out)); }};
}

}  // namespace skerry::cpu
