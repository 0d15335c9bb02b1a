#include "graph/checks.h"
#include "graph/node.h"
#include "portable/sampling.h"

namespace skerry {

Tensor sample(const Tensor& logits, const Tensor& options, const Tensor& adjustments) {
  constexpr int64_t kOptionWords = sizeof(portable::SamplingRow) / sizeof(int32_t);
  constexpr int64_t kAdjustmentWords = sizeof(portable::LogitAdjustment) / sizeof(int32_t);
  check_tensor("sample", "logits", logits, Type::F32, {kAnySize, kAnySize});
  require(logits.shape()[1] > 0, "sample: logits must have a column, got {}", logits.shape());
  const int64_t rows = logits.shape()[0];
  check_tensor("sample", "options", options, Type::I32, {rows, kOptionWords});
  check_tensor("sample", "adjustments", adjustments, Type::I32, {rows, kAnySize, kAdjustmentWords});
  return logits.graph().add({Node::Sample{}, {dense(logits), dense(options), dense(adjustments)}, Type::I32, {rows}});
}

}  // namespace skerry
