// An op is a struct in one of three folders. Its fields are its parameters, and kInputs counts its inputs.
//
// portable/map     V operator()(V...) const
//                  One output element from the matching element of each input. Inputs broadcast.
//
// portable/index   template <class V, class In> V at(Coord where, In...) const
//                  One output element from any elements of the inputs. `in(coord)` reads one as a V, and `in.shape`
//                  is the input's size as a Coord.
//
// portable/rows    kPasses reductions along the last axis, then a map. `fold(pass)` of `term(pass, x, folds, count)`
//                  over a row gives folds.of[pass], and `finish(x, folds, count)` gives each output element.
#pragma once

#include "portable/math.h"

namespace skerry::portable {

SKERRY_CONST int32_t kMaxRank = 4;

// Outermost axis first. A tensor of lower rank fills the last axes, and its first ones have size 1.
struct Coord {
  int64_t axis[kMaxRank];
};

enum class Fold { sum, max };

template <class V>
struct Folds {
  V of[2];
};

}  // namespace skerry::portable
