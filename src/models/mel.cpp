#include "models/mel.h"

#include <algorithm>
#include <cmath>
#include <numbers>

namespace skerry {
namespace {

constexpr int kPeriod = 512, kFrequencies = kPeriod / 2 + 1;
constexpr float kFloor = 1e-3f;
constexpr double kTurn = 2 * std::numbers::pi;

// [frame, 2 * frequencies]: the cosines and then the sines, under a Hann window.
std::vector<float> windowed_waves() {
  std::vector<float> waves;
  for (int time = 0; time < MelFeatures::kFrame; ++time) {
    const double window = 0.5 - 0.5 * std::cos(kTurn * time / MelFeatures::kFrame);
    for (const double phase : {0.0, kTurn / 4}) {
      for (int k = 0; k < kFrequencies; ++k) waves.push_back(window * std::cos(kTurn * k * time / kPeriod - phase));
    }
  }
  return waves;
}

// [frequencies, bins]: triangles whose corners are evenly spaced in mels, up to half the rate.
std::vector<float> mel_filters(int64_t bins) {
  constexpr double kKnee = 700;
  const double top = std::log1p(MelFeatures::kRate / 2.0 / kKnee);
  const auto corner = [&](int64_t i) { return kKnee * std::expm1(top * i / (bins + 1)); };
  std::vector<float> filters;
  for (int k = 0; k < kFrequencies; ++k) {
    const double hertz = static_cast<double>(k) * MelFeatures::kRate / kPeriod;
    for (int64_t bin = 0; bin < bins; ++bin) {
      const double low = corner(bin), peak = corner(bin + 1), high = corner(bin + 2);
      filters.push_back(std::max(std::min((hertz - low) / (peak - low), (high - hertz) / (high - peak)), 0.0));
    }
  }
  return filters;
}

}  // namespace

MelFeatures::MelFeatures(ModelReader& reader, int64_t bins) : waves_(reader.constant("mel waves", windowed_waves())) {
  require(bins < kFrequencies, "there should be fewer than {} mel bins, but there are {}", kFrequencies, bins);
  filters_ = reader.constant("mel filters", mel_filters(bins));
}

Tensor MelFeatures::operator()(const Tensor& samples) const {
  Graph& graph = samples.graph();
  const Tensor framed = overlapping_rows(pad(samples, {kFrame / 2}, {0}), frames(samples.shape()[0]), kFrame, kHop);
  const Tensor parts = batched_matmul(framed, reshape(graph.variable(waves_), {kFrame, -1}));
  const Tensor squares = parts * parts;
  const Tensor magnitudes = sqrt(slice(squares, 1, 0, kFrequencies) + slice(squares, 1, kFrequencies, kFrequencies));
  return log(batched_matmul(magnitudes, reshape(graph.variable(filters_), {kFrequencies, -1})) + kFloor);
}

Tensor overlapping_rows(const Tensor& x, int64_t count, int64_t size, int64_t step) {
  require((count - 1) * step + size <= x.shape()[0], "overlapping_rows: the windows pass the {} rows", x.shape()[0]);
  Shape shape{count, size};
  Strides strides{step * x.strides()[0], x.strides()[0]};
  for (int axis = 1; axis < x.shape().rank(); ++axis) {
    shape = shape.appended(x.shape()[axis]);
    strides = strides.appended(x.strides()[axis]);
  }
  return {x.graph(), x.node(), x.type(), shape, strides, x.offset()};
}

}  // namespace skerry
