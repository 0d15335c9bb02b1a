// Packs matrices that come as the CPU has laid them out.
#include "backends/cpu/band_row.h"
#include "backends/cuda/kernels/pack.cuh"

namespace skerry::cuda {
namespace {

template <class Form>
class BandRun {
 public:
  SKERRY_DEVICE BandRun(const PackJob& job, int matrix, int row, int column)
      : band_rows_(job.band_rows), row_(row % job.band_rows), column_(column) {
    const int64_t band = int64_t{matrix} * divide_up(job.rows, band_rows_) + row / band_rows_;
    band_ = job.source + band * band_rows_ * cpu::packed_row_bytes<Form>(job.columns);
  }

  SKERRY_DEVICE auto value(int i) const {
    return reinterpret_cast<const typename Form::Block*>(band_)[(column_ + i) * band_rows_ + row_];
  }
  SKERRY_DEVICE int code(int i) const { return block().code(column_ % Form::kWeights / cpu::kRun, i); }
  SKERRY_DEVICE auto header() const { return block().header(); }
  SKERRY_DEVICE auto grid_block() const { return block().block; }

 private:
  SKERRY_DEVICE auto block() const { return cpu::BandRow<Form>(band_, band_rows_, row_, column_); }

  const std::byte* band_;
  int band_rows_, row_, column_;
};

// Enough to keep the bus full, on few of the multiprocessors.
constexpr int kFetchBlocks = 16, kFetchThreads = 1024;

__global__ void fetch(PackJob job, const uint4* all, uint32_t words) {
  auto* landed = reinterpret_cast<uint4*>(const_cast<std::byte*>(job.source));
#pragma unroll 2
  for (size_t at = blockIdx.x * kFetchThreads + threadIdx.x; at < size_t{words} * job.matrices;
       at += kFetchBlocks * kFetchThreads) {
    const uint32_t slot = at / words, expert = job.choices[slot];
    if (expert < job.experts) landed[at] = all[size_t{expert} * words + (at - size_t{slot} * words)];
  }
}

}  // namespace

void fetch_experts(const PackJob& job, const std::byte* all, size_t bytes, cudaStream_t stream) {
  fetch<<<kFetchBlocks, kFetchThreads, 0, stream>>>(job, reinterpret_cast<const uint4*>(all), bytes / sizeof(uint4));
  check(cudaGetLastError(), "fetching experts");
}

void pack_bands(const PackJob& job, cudaStream_t stream) {
  launch_pack(visit_kept_form(job.type, []<class Form>(Form) { return &pack<Form, BandRun<Form>>; }), job, stream);
}

}  // namespace skerry::cuda
