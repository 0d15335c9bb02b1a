#pragma once

#include <memory>

#include "backends/cuda/streamer.h"
#include "graph/relay.h"

namespace skerry::cuda {

// `lanes` may be null where no matrix is streamed.
std::unique_ptr<Program> compile_program(const Schedule& schedule, std::shared_ptr<Context> context,
                                         std::shared_ptr<Lanes> lanes, const LentRegions& lent);

}  // namespace skerry::cuda
