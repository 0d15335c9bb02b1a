#pragma once

#include <fmt/base.h>

namespace skerry {

enum class LogLevel { error, warn, info, debug };

// SKERRY_LOG sets the level; the default is warn.
bool log_enabled(LogLevel level);

// Writes one line to standard error, whatever the level.
void write_log(LogLevel level, fmt::string_view format, fmt::format_args arguments);

template <class... Args>
void log(LogLevel level, fmt::format_string<Args...> format, const Args&... arguments) {
  if (log_enabled(level)) write_log(level, format.get(), fmt::make_format_args(arguments...));
}

}  // namespace skerry
