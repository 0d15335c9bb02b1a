#include "engine/bus_share.h"

#include <algorithm>
#include <cmath>

#include "graph/streaming.h"

namespace skerry {
namespace {

// Rates for a second, fitted to 16 Xeon threads beside an H100. See docs/offloading.md.
constexpr double kPcie5Bytes = 48e9;
constexpr double kProductsOfAThread = 200e9;
constexpr double kCopiedBytes = 10e9;  // by one thread
constexpr double kMemoryBytes = 60e9;  // that even a few threads reach together
constexpr double kBytesOfABusyThread = 4e9;

// Fetching starts only once the choices are known, and the GPU's products follow it.
constexpr double kFetchingEfficiency = 0.85;

// The cores are so much slower while the bus reads the same memory.
constexpr double kSlowingBesideBus = 1.2;

// A smaller part is not worth involving a second device for.
constexpr double kLeastShare = 0.25;

double reading_speed(int threads) {
  return std::clamp(kMemoryBytes, kBytesOfABusyThread * threads, kCopiedBytes * threads);
}

}  // namespace

int64_t BusShare::fetched_choices(const HostMatrices& matrices, int64_t tokens) const {
  // With more choices than experts, the same ones would be fetched again and again.
  const bool few = tokens < WeightStreamer::kFewestTokens && tokens * matrices.used <= matrices.experts;
  if (bytes_per_second == 0 || !pinned || !few) return 0;
  const auto time = [&](int64_t fetched) {
    return std::max(fetched / (kFetchingEfficiency * bytes_per_second),
                    (matrices.used - fetched) / reading_speed(threads));
  };
  int64_t fetched = 0;
  while (fetched + 1 < matrices.used && time(fetched + 1) < time(fetched)) ++fetched;
  return fetched;
}

int64_t BusShare::streamed_experts(const HostMatrices& matrices, int64_t tokens) const {
  if (bytes_per_second == 0 || tokens < WeightStreamer::kFewestTokens) return 0;
  const double chance = static_cast<double>(matrices.used) / matrices.experts;
  const double on_cpu = (1 - std::pow(1 - chance, tokens)) * matrices.bytes / reading_speed(threads) +
                        tokens * chance * matrices.weights / (kProductsOfAThread * threads);
  const double on_bus = matrices.bytes / (pinned ? bytes_per_second : std::min(bytes_per_second, kCopiedBytes));
  // The CPU needs every token's residual, and gives a result for each.
  const double crossing = 2.0 * tokens * matrices.width * sizeof(float) * (1 / bytes_per_second + 1 / kCopiedBytes);
  const double slowed = kSlowingBesideBus * on_cpu;
  const double share = (slowed + crossing) / (slowed + on_bus);  // with which both end together
  const bool divides = pinned && matrices.experts > 1 && share >= kLeastShare && share <= 1 - kLeastShare;
  if (divides) return std::llround(share * matrices.experts);
  return on_bus < on_cpu + crossing ? matrices.experts : 0;
}

double nominal_bus_speed(double measured) {
  return kPcie5Bytes * std::exp2(std::round(std::log2(measured / kPcie5Bytes)));
}

}  // namespace skerry
