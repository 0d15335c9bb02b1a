#pragma once

#include <fmt/base.h>

#include <stdexcept>
#include <string>

namespace skerry {

// The one error type. Its message names the thing, the expectation and the value.
class Error : public std::runtime_error {
 public:
  using std::runtime_error::runtime_error;
};

[[noreturn]] void throw_error(fmt::string_view format, fmt::format_args arguments);

template <class... Args>
[[noreturn]] void fail(fmt::format_string<Args...> format, const Args&... arguments) {
  throw_error(format.get(), fmt::make_format_args(arguments...));
}

template <class... Args>
void require(bool condition, fmt::format_string<Args...> format, const Args&... arguments) {
  if (!condition) throw_error(format.get(), fmt::make_format_args(arguments...));
}

}  // namespace skerry
