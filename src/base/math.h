#pragma once

namespace skerry {

template <class T, class U>
constexpr auto divide_up(T value, U divisor) {
  return (value + divisor - 1) / divisor;
}

template <class T, class U>
constexpr auto round_up(T value, U multiple) {
  return divide_up(value, multiple) * multiple;
}

}  // namespace skerry
