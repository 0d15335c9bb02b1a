// An op is a struct in one of five folders. Its fields are its parameters, and kInputs counts its inputs.
//
// portable/map     V operator()(V...) const
//                  One output element from the matching element of each input. Inputs broadcast.
//
// portable/moves   Run from(Coord where, Source...) const
//                  Where an output element is copied from, bit for bit. The result has the first input's type.
//
// portable/index   template <class V, class In> V at(Coord where, In...) const
//                  One output element from any elements of the inputs, each of which reads as an Input<V>.
//                  Alike alike(int32_t axis, Coord where, Source...) const
//                  Optional. It lets a device run `at` on a vector or a Bundle of elements.
//
// portable/rows    kPasses reductions along the last axis, then a map. `fold(pass)` of `term(pass, folds, count, V...)`
//                  over a row gives folds.of[pass], and `finish(folds, count, V...)` gives each output element. With
//                  kReduces, `finish(folds, count)` gives the row's only one. Later inputs broadcast to the first.
//
// portable/scan    template <class V, class State, class In> V step(State& state, Coord where, In...) const
//                  One output element of [sequences, tokens, heads, columns], the first input's shape. Each column of
//                  each head carries a vector from token to token. A device holds it as `state.parts()` values of V,
//                  with `get(part)` and `set(part, value)`. `state.row(in, where, part)` reads the matching part of an
//                  input's last axis, `state.position(part)` numbers its elements, and `state.total(v)` adds up a V.
//
// Moves, index ops and scans also have `template <class Rule> auto shape(Rule rule)`, which runs on the host as the
// graph is built. It checks the inputs (see graph/shape_rule.h), may settle fields, and gives the output's shape, or
// a scan's state's.
#pragma once

#include "portable/math.h"

namespace skerry::portable {

SKERRY_CONST int32_t kMaxRank = 4, kMaxInputs = 5, kMaxStateSize = 256;
SKERRY_CONST int64_t kAnySize = -1, kMaxElements = int64_t{1} << 44;

// Outermost axis first. A tensor of lower rank fills the last axes, and its first ones have size 1.
struct Coord {
  int64_t axis[kMaxRank];
};

SKERRY_FN int64_t offset_of(Coord where, Coord strides) {
  return where.axis[0] * strides.axis[0] + where.axis[1] * strides.axis[1] + where.axis[2] * strides.axis[2] +
         where.axis[3] * strides.axis[3];
}

// The inverse of offset_of for a dense tensor. Division is far cheaper in a narrow Index.
template <class Index>
SKERRY_FN Coord coord_of(Index index, Coord shape) {
  Coord where{};
  SKERRY_UNROLLED for (int32_t axis = kMaxRank - 1; axis > 0; --axis) {
    where.axis[axis] = index % Index(shape.axis[axis]);
    index /= Index(shape.axis[axis]);
  }
  where.axis[0] = index;
  return where;
}

// The source of an output element and of the next ones in its row, `count` in all. With no `first` they hold `fill`.
struct Run {
  SKERRY_MEMORY const uint32_t* first;
  int64_t stride, count;
  float fill;
};

SKERRY_CONST int64_t kRestOfRow = kMaxElements;

// From an output element on along an axis, `count` are computed just as it is, but that with each every read of an
// input lies that input's step further in memory. A count of kRestOfRow at the origin holds at every place.
struct Alike {
  int64_t count;
  int64_t steps[kMaxInputs];
};

SKERRY_FN Run run_of(float fill, int64_t count = kRestOfRow) { return {nullptr, 0, count, fill}; }

SKERRY_FN uint32_t fill_bits(Run run, bool is_integer) {
  return is_integer ? uint32_t(int32_t(run.fill)) : bit_cast<uint32_t>(run.fill);
}

template <class V>
struct Input {
  SKERRY_MEMORY const void* data;
  Coord shape, strides;

  template <class T>
  SKERRY_FN SKERRY_MEMORY const T* address(Coord where) const {
    return static_cast<SKERRY_MEMORY const T*>(data) + offset_of(where, strides);
  }
  SKERRY_FN V operator()(Coord where) const { return V(*address<float>(where)); }
  SKERRY_FN int32_t integer(Coord where) const { return *address<int32_t>(where); }

  // Elements that are `step` apart along the last axis.
  SKERRY_FN Run run(Coord where, int64_t count = kRestOfRow, int64_t step = 1) const {
    return {address<uint32_t>(where), step * strides.axis[kMaxRank - 1], count, 0};
  }
};

using Source = Input<float>;

enum class Fold { sum, max };

template <class V>
struct Folds {
  V of[2];
};

}  // namespace skerry::portable
