// Gives a checkout's program `--device metal-sim`, and `metal-sim:reversed` for the other order of threads.
#include "backends/devices.h"
#include "backends/metal/metal.h"
#include "metal/simulator/simulator.h"

namespace skerry::metal::simulator {
namespace {

std::shared_ptr<Device> open_simulated(bool reversed) {
  Options options{.reversed = reversed};
  if (reversed) options.gpu.name += ":reversed";
  return open_metal(open(std::move(options)), MetalOptions::from_settings());
}

[[maybe_unused]] const bool registered = [] {
  simulated_devices().push_back({"metal-sim", is_installed(), metal_fusions(), [] { return open_simulated(false); }});
  simulated_devices().push_back({"metal-sim:reversed", false, metal_fusions(), [] { return open_simulated(true); }});
  return true;
}();

}  // namespace
}  // namespace skerry::metal::simulator
