// Gemma 3's text model.
#include <cmath>

#include "models/architectures.h"
#include "models/gemma.h"
#include "models/layers.h"

namespace skerry {

std::unique_ptr<Model> read_gemma3(ModelReader& reader) {
  // The 27B divides its scores by the root of another number than its head size, and published files do not say so.
  // Its width tells it, where the number of layers changes with pruning and merging.
  constexpr int64_t kWidthOf27B = 5376;
  const Dimensions size(reader);
  const auto divisor = static_cast<float>(size.width == kWidthOf27B ? size.width / size.heads : size.head_size);
  return read_gemma(reader, {.attention_scale = 1 / std::sqrt(divisor)});
}

}  // namespace skerry
