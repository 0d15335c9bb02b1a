#include "base/log.h"

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <string_view>

#include "base/settings.h"

namespace skerry {
namespace {

constexpr std::array<std::string_view, 4> kLevelNames = {"error", "warn", "info", "debug"};

LogLevel configured_level() {
  const Setting& setting = settings().log;
  const auto* name = std::ranges::find(kLevelNames, setting.text);
  if (name != kLevelNames.end()) return static_cast<LogLevel>(name - kLevelNames.begin());
  if (setting) {
    write_log(LogLevel::warn, "SKERRY_LOG must be error, warn, info or debug, not '{}'",
              fmt::make_format_args(setting.text));
  }
  return LogLevel::warn;
}

}  // namespace

bool log_enabled(LogLevel level) {
  static const LogLevel configured = configured_level();
  return level <= configured;
}

void write_log(LogLevel level, fmt::string_view format, fmt::format_args arguments) {
  fmt::print(stderr, "skerry: {}: {}\n", kLevelNames[static_cast<size_t>(level)], fmt::vformat(format, arguments));
}

}  // namespace skerry
