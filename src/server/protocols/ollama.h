#pragma once

#include "server/protocols/common.h"

namespace skerry::server {

// The `options` and `keep_alive` that Ollama's requests share.
void read_ollama_options(Fields& body, Task& task);

inline int64_t nanoseconds(double seconds) { return static_cast<int64_t>(seconds * 1e9); }

}  // namespace skerry::server
