#pragma once

#include "models/reader.h"

namespace skerry {

// The logarithm of a sound's spectrum on the HTK mel scale, as Gemma 4 takes it. The Fourier transform is a product
// with a small matrix, so that it runs where the encoder does.
class MelFeatures {
 public:
  static constexpr int kRate = 16000, kHop = 160, kFrame = 320;

  MelFeatures(ModelReader& reader, int64_t bins);

  // Frames are centred on multiples of the hop, and each ends before the last sample.
  static int64_t frames(int64_t samples) { return samples <= kFrame / 2 ? 0 : (samples - kFrame / 2 - 1) / kHop + 1; }

  // [samples] -> [frames, bins]
  Tensor operator()(const Tensor& samples) const;

 private:
  Weight waves_, filters_;
};

// A view of a dense x [rows, ...] as [count, size, ...]: windows of `size` rows that start `step` rows apart.
Tensor overlapping_rows(const Tensor& x, int64_t count, int64_t size, int64_t step);

}  // namespace skerry
