#include "backends/cuda/transfer.h"

#include "base/math.h"
#include "graph/step.h"

namespace skerry::cuda {
namespace {

constexpr size_t kMostBytesByKernel = 1 << 20;
constexpr int kThreads = 256, kThreadsOfAPiece = kTensorAlignment / sizeof(uint4);

__global__ void copy_pieces(const Transfer::Copy* pieces, int count) {
  const int thread = blockIdx.x * kThreads + threadIdx.x, lane = thread % kThreadsOfAPiece;
  if (thread / kThreadsOfAPiece >= count) return;
  const Transfer::Copy piece = pieces[thread / kThreadsOfAPiece];
  reinterpret_cast<uint4*>(piece.to)[lane] = __ldcv(reinterpret_cast<const uint4*>(piece.from) + lane);
}

}  // namespace

Transfer::Transfer(std::vector<Copy> copies, bool by_kernel, cudaStream_t stream) : copies_(std::move(copies)) {
  std::erase_if(copies_, [](const Copy& copy) { return copy.bytes == 0; });
  size_t bytes = 0;
  for (const Copy& copy : copies_) bytes += copy.bytes;
  if (!by_kernel || bytes == 0 || bytes > kMostBytesByKernel) return;
  std::vector<Copy> pieces;
  for (const Copy& copy : copies_) {
    for (size_t at = 0; at < copy.bytes; at += kTensorAlignment) {
      pieces.push_back({copy.to + at, copy.from + at, kTensorAlignment});
    }
  }
  copies_.clear();
  piece_count_ = static_cast<int>(pieces.size());
  pieces_ = allocate_on_device(pieces.size() * sizeof(Copy), "a plan's copies");
  check(cudaMemcpyAsync(pieces_.get(), pieces.data(), pieces.size() * sizeof(Copy), cudaMemcpyDefault, stream),
        "copying");
  check(cudaStreamSynchronize(stream), "copying");
}

void Transfer::queue(cudaStream_t stream) const {
  for (const Copy& copy : copies_) {
    check(cudaMemcpyAsync(copy.to, copy.from, copy.bytes, cudaMemcpyDefault, stream), "copying");
  }
  if (piece_count_ == 0) return;
  copy_pieces<<<divide_up(piece_count_ * kThreadsOfAPiece, kThreads), kThreads, 0, stream>>>(
      reinterpret_cast<const Copy*>(pieces_.get()), piece_count_);
  check(cudaGetLastError(), "copying");
}

}  // namespace skerry::cuda
