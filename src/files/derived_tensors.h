// Tensors that are made from a file's own. Each does its work when it is read, and stays mapped where there is none.
#pragma once

#include <functional>
#include <string>
#include <vector>

#include "files/model_file.h"

namespace skerry {

// Rows first, first + step and so on of a matrix, or of each expert's. For a bias, those elements of its last axis.
struct RowRange {
  int64_t first = 0, count = 0, step = 1;
};

int64_t row_count(const FileTensor& tensor);
FileTensor select_rows(const FileTensor& tensor, std::string name, const RowRange& rows);

// Replaces each joined tensor of the experts' gate and up projections with the two.
enum class GateRows { first_half, alternate };
void separate_gates(ModelFile& model, GateRows gate_rows);

// Tensors of one type and shape, along a new first axis.
FileTensor stacked(std::vector<FileTensor> parts, std::string name);

// The same elements in the same order. A quantised tensor keeps its last axis.
FileTensor reshaped(FileTensor tensor, const Shape& shape);

// The end of an axis holds `groups` of `members` of `size`. This puts the first member of each group first, then the
// second of each, and so on.
struct Groups {
  int64_t groups, members, size;
};
FileTensor dealt_out(FileTensor tensor, int axis, const Groups& layout);

// In F32, with each value passed through `change`.
FileTensor in_f32(FileTensor tensor, const std::function<float(float)>& change = {});

// A vector that is already in memory.
FileTensor constant_tensor(std::string name, std::vector<float> values);

std::vector<float> widen(const HostTensor& tensor);

}  // namespace skerry
