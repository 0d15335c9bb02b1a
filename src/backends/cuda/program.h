#pragma once

#include <memory>

#include "backends/cuda/context.h"

namespace skerry::cuda {

std::unique_ptr<Program> compile_program(const Schedule& schedule, std::shared_ptr<Context> context);

}  // namespace skerry::cuda
