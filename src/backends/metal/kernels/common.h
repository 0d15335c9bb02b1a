// Every kernel starts from this. A file holds one kernel, of its own name, and the macros that it reads are its
// template arguments, which the host defines.
#pragma once

#include "backends/metal/kernels/arguments.h"
#include "backends/metal/kernels/functions.h"

namespace skerry::msl {

using namespace ::metal;
using portable::Coord;
using portable::Source;

template <class T>
SKERRY_FN T own(const constant T& arguments) {
#if defined(__OPENCL_CPP_VERSION__)  // the simulator's language copies no struct out of `constant`
  return __builtin_bit_cast(T, arguments);
#else
  return arguments;
#endif
}

SKERRY_FN int divide_up(int value, int divisor) { return (value + divisor - 1) / divisor; }

// The value of the lane whose number differs by the bits of `mask`. Metal promises this shuffle only for integers.
SKERRY_FN float from_partner(float value, int mask) {
  return as_type<float>(simd_shuffle_xor(as_type<uint>(value), ushort(mask)));
}

SKERRY_FN float4 from_partner(float4 value, int mask) {
  return as_type<float4>(simd_shuffle_xor(as_type<uint4>(value), ushort(mask)));
}

// Over each run of kTeam lanes, all of which get the result.
template <int kTeam, class T>
SKERRY_FN T team_sum(T value) {
  if (kTeam == kLanes) return simd_sum(value);
  SKERRY_UNROLLED for (int distance = 1; distance < kTeam; distance *= 2) value += from_partner(value, distance);
  return value;
}

// The power of two that brings the largest of some values close to the top of a half's range, so that 1e5 fits and
// 1e-12 keeps its digits. Other operands have a float's range as they are.
template <class Operand>
SKERRY_FN float range_factor(float) {
  return 1;
}

template <>
SKERRY_FN float range_factor<half>(float largest) {
  return as_type<float>(clamp(267 - (as_type<int>(largest) >> 23), 2, 252) << 23);
}

// The lane's share of `count` things, where each lane takes adjacent ones.
struct Share {
  int begin, end;
};

SKERRY_FN Share share_of(int count, int lane) {
  const int each = divide_up(count, kLanes);
  return {min(lane * each, count), min((lane + 1) * each, count)};
}

}  // namespace skerry::msl

using namespace skerry;
using namespace skerry::msl;
