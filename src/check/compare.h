// Each comparison throws an Error that describes the first wrong element, and where the others lie.
#pragma once

#include "check/oracle.h"

namespace skerry::check {

// Gives the largest error as a share of its bound.
double compare_with_reference(const Stage& stage, const Expected& expected, size_t run,
                              const std::vector<std::byte>& outputs);

void compare_bits(const Stage& stage, const Expected& expected, const std::vector<std::byte>& first,
                  const std::vector<std::byte>& second);

}  // namespace skerry::check
