#pragma once

#include <vector>

#include "files/model_file.h"

namespace skerry {

// How much an error in each column of a matrix matters, judged from the model's weights alone.
std::vector<float> column_importance(const ModelFile& model, const FileTensor& matrix);

}  // namespace skerry
