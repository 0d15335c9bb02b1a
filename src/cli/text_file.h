#pragma once

#include <string>

namespace skerry::cli {

// The same text however an editor saved it: no byte order mark, no CR before LF, and no final line end. The path "-"
// is standard input. Text that is not UTF-8 or is longer than 64 MiB is an Error.
std::string read_saved_text(const std::string& path);

}  // namespace skerry::cli
