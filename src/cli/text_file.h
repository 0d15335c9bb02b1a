// Files that people save and name on the command line. The path "-" is standard input, and a pipe will do too.
#pragma once

#include <optional>
#include <string>

namespace skerry::cli {

// Every byte but a byte order mark.
std::string read_saved_bytes(const std::string& path);

// The same text however an editor saved it: no byte order mark, LF for CRLF or CR, and no final line end. Text that is
// not UTF-8 or is longer than 64 MiB is an Error.
std::string read_saved_text(const std::string& path);

// For the pair `option` and `option`-file, of which one may be given. Leaves the text of either in `text`.
void read_option_file(const std::string& option, const std::optional<std::string>& file,
                      std::optional<std::string>& text);

std::string shown_path(const std::string& path);

}  // namespace skerry::cli
