#include "files/convert/importance.h"

#include <cmath>
#include <numeric>

#include "files/convert/mix.h"

namespace skerry {

// The final norm multiplies each of the head's inputs by a gain, and in some models a few gains dwarf the rest. The
// same reasoning applied to the layers' own norms did not lower the divergence of SmolLM2 or GPT-2.
std::vector<float> column_importance(const ModelFile& model, const FileTensor& matrix) {
  constexpr double kFloor = 0.1;  // of the mean; a tied head also serves as the embeddings, where all columns count
  std::vector<float> importance(matrix.shape[-1], 1);
  if (matrix.name.starts_with("blk.") || matrix.name != head_name(model)) return importance;
  const FileTensor* norm = model.find("output_norm.weight");
  if (norm == nullptr || norm->shape != Shape{matrix.shape[-1]}) return importance;
  std::vector<float> gains(importance.size());
  unpack(norm->type, norm->read().bytes.data(), gains);
  const double mean_square = std::inner_product(gains.begin(), gains.end(), gains.begin(), 0.0) / gains.size();
  if (!std::isnormal(mean_square)) return importance;
  for (size_t i = 0; i < gains.size(); ++i) importance[i] = kFloor + gains[i] * gains[i] / mean_square;
  return importance;
}

}  // namespace skerry
