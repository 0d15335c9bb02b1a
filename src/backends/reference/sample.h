// The steps of portable/sampling.h, by sorting.
#pragma once

#include <vector>

#include "backends/reference/kernels.h"
#include "portable/sampling.h"

namespace skerry::reference {

std::vector<float> adjusted_logits(const SampleStep& step, Memory& memory, int64_t row);

// The smallest logit that passes top_k, top_p and min_p.
float lowest_kept(std::vector<float> logits, const portable::SamplingRow& options);

int32_t draw(const std::vector<float>& logits, const portable::SamplingRow& options);

}  // namespace skerry::reference
