#pragma once

#include "backends/metal/context.h"

namespace skerry::metal {

std::unique_ptr<Program> compile_program(const Schedule& schedule, const std::shared_ptr<Context>& context);

}  // namespace skerry::metal
