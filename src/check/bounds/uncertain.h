// A number that carries the variance of a device's error through an op's own code.
#pragma once

#include <cmath>
#include <compare>

#include "check/bounds/error_model.h"

namespace skerry::check {

struct Uncertain {
  Uncertain() = default;
  explicit Uncertain(float exact) : value(exact) {}
  // A result, with what it inherits and its own relative rounding. What comes of infinities is exact.
  Uncertain(double result, double inherited, double rounding)
      : value(result), variance(inherited + square(rounding * result)) {
    if (!std::isfinite(variance)) variance = 0;
  }

  explicit operator float() const { return static_cast<float>(value); }
  bool operator==(const Uncertain& other) const { return value == other.value; }
  std::partial_ordering operator<=>(const Uncertain& other) const { return value <=> other.value; }

  double value = 0, variance = 0;
};

inline constexpr double kHalfUlp = 0x1p-24;

inline Uncertain operator+(Uncertain a, Uncertain b) { return {a.value + b.value, a.variance + b.variance, kHalfUlp}; }
inline Uncertain operator-(Uncertain a, Uncertain b) { return {a.value - b.value, a.variance + b.variance, kHalfUlp}; }

inline Uncertain operator*(Uncertain a, Uncertain b) {
  return {a.value * b.value, square(a.value) * b.variance + (square(b.value) + b.variance) * a.variance, kHalfUlp};
}

inline Uncertain operator/(Uncertain a, Uncertain b) {
  const double ratio = a.value / b.value;
  return {ratio, (a.variance + square(ratio) * b.variance) / square(b.value), kF32Spread};
}

inline Uncertain through(Uncertain x, double result, double slope) {
  return {result, square(slope) * x.variance, kF32Spread};
}

inline Uncertain exp(Uncertain x) { return through(x, std::exp(x.value), std::exp(x.value)); }
inline Uncertain sqrt(Uncertain x) { return through(x, std::sqrt(x.value), 0.5 / std::sqrt(x.value)); }
inline Uncertain log1p(Uncertain x) { return through(x, std::log1p(x.value), 1 / (1 + x.value)); }
inline Uncertain operator-(Uncertain x) { return {-x.value, x.variance, 0}; }
inline Uncertain fabs(Uncertain x) { return x.value < 0 ? -x : x; }
inline Uncertain sin(Uncertain x) { return through(x, std::sin(x.value), std::cos(x.value)); }
inline Uncertain cos(Uncertain x) { return through(x, std::cos(x.value), std::sin(x.value)); }

}  // namespace skerry::check
