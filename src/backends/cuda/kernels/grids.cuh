// Brings the grids of a step's matrices to shared memory. Lookups through the first cache would often miss, and then
// queue behind the weights.
#pragma once

#include "backends/cuda/kernels/activations.cuh"

namespace skerry::cuda {

struct Grids {
  const uint32_t* words;  // of each different grid in turn
  int16_t bytes, part_offsets[MatmulStep::kMaxParts];

  // The words are still to be uploaded.
  static Grids of(const MatmulOutputs& outputs) {
    Grids grids{};
    for (int part = 0; part < outputs.count; ++part) {
      const auto grid_of = [&](int i) { return grid_words(outputs.parts[i].weights.type); };
      int first = 0;
      while (grid_of(first).data() != grid_of(part).data()) ++first;
      grids.part_offsets[part] = first < part ? grids.part_offsets[first] : grids.bytes;
      if (first == part) grids.bytes += grid_of(part).size_bytes();
    }
    return grids;
  }

  void upload(const MatmulOutputs& outputs, Lowering& lowering) {
    std::vector<uint32_t> all(bytes / 4);
    for (int part = 0; part < outputs.count; ++part)
      std::ranges::copy(grid_words(outputs.parts[part].weights.type), all.begin() + part_offsets[part] / 4);
    words = lowering.constants(all);
  }

  // By the block's first kThreads threads, which then wait_for_copies() and meet.
  template <int kThreads>
  SKERRY_DEVICE void start_copy(unsigned char* shared) const {
    if (bytes != 0) copy_together<kThreads>(shared, words, bytes, thread_index_here());
  }
};

}  // namespace skerry::cuda
