#pragma once

#include "server/call.h"

namespace skerry::server {

// Serves until SIGINT or SIGTERM, and then ends the process within seconds even if a device hangs. Call it before any
// other thread has started.
void serve(const ServerOptions& options);

}  // namespace skerry::server
