#pragma once

#include "cli/responder.h"

namespace skerry::cli {

// Converses on the terminal until the user leaves.
void chat(Responder& responder);

}  // namespace skerry::cli
