#include "files/convert/importance.h"

namespace skerry {

std::vector<float> column_importance(const ModelFile&, const FileTensor& matrix) {
  return std::vector<float>(matrix.shape[-1], 1);
}

}  // namespace skerry
