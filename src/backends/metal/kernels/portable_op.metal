// The generic launchers. SKERRY_LAUNCHER is one of them, with the numbers of the op's inputs, and it runs SKERRY_OP.
#include "backends/metal/kernels/scan_state.h"
#include "portable/scalars.h"
#include "registry/index.h"
#include "registry/map.h"
#include "registry/moves.h"
#include "registry/rows.h"
#include "registry/scan.h"

namespace skerry::msl {

template <class Op>
struct Launch {
  Op op;
  Source in[kOpInputs];
  device void* out;
  threadgroup float* of_simdgroup;
  Coord shape;
  long count, group;
  int index, threads;
  bool is_integer;
};

// Up to kPiece adjacent elements of the output, so that a thread divides once for them all.
struct Piece {
  Coord where;
  long index;
  int room;
};

template <class Op>
SKERRY_FN Piece piece_of(const thread Launch<Op>& l) {
  const long piece = l.group * l.threads + l.index, columns = l.shape.axis[3];
  Coord pieces = l.shape;
  pieces.axis[3] = (columns + kPiece - 1) / kPiece;
  Coord where = l.count >> 32 == 0 ? portable::coord_of(uint(piece), pieces) : portable::coord_of(piece, pieces);
  where.axis[3] *= kPiece;
  const long row = (where.axis[0] * pieces.axis[1] + where.axis[1]) * pieces.axis[2] + where.axis[2];
  return {where, row * columns + where.axis[3], piece < l.count ? int(min(columns - where.axis[3], long(kPiece))) : 0};
}

template <class T>
SKERRY_FN T along_row(Source input, Coord where, long distance) {
  return input.address<T>(where)[distance * input.strides.axis[3]];
}

template <int... kInput, class Op>
SKERRY_FN void map_elements(const thread Launch<Op>& l) {
  const Piece piece = piece_of(l);
  float results[kPiece];
  SKERRY_UNROLLED for (int i = 0; i < kPiece; ++i) {
    if (i < piece.room) results[i] = l.op(along_row<float>(l.in[kInput], piece.where, i)...);
  }
  SKERRY_UNROLLED for (int i = 0; i < kPiece; ++i) {
    if (i < piece.room) static_cast<device float*>(l.out)[piece.index + i] = results[i];
  }
}

template <int kInput, class From, class To>
SKERRY_FN void cast_elements(const thread Launch<portable::Conversion<From, To>>& l) {
  const Piece piece = piece_of(l);
  device typename To::Bits* out = static_cast<device typename To::Bits*>(l.out) + piece.index;
  for (int i = 0; i < piece.room; ++i)
    out[i] = l.op.apply(along_row<typename From::Bits>(l.in[kInput], piece.where, i));
}

// The op is asked again only where a run ends within the piece.
template <int... kInput, class Op>
SKERRY_FN void move_elements(const thread Launch<Op>& l) {
  const Piece piece = piece_of(l);
  device uint* out = static_cast<device uint*>(l.out) + piece.index;
  for (int i = 0; i < piece.room;) {
    Coord where = piece.where;
    where.axis[3] += i;
    const portable::Run run = l.op.from(where, l.in[kInput]...);
    for (int j = 0; j < run.count && i < piece.room; ++j, ++i) {
      out[i] = run.first != nullptr ? run.first[j * run.stride] : portable::fill_bits(run, l.is_integer);
    }
  }
}

template <int... kInput, class Op>
SKERRY_FN void index_elements(const thread Launch<Op>& l) {
  Piece piece = piece_of(l);
  for (int i = 0; i < piece.room; ++i, ++piece.where.axis[3]) {
    static_cast<device float*>(l.out)[piece.index + i] = l.op.template at<float>(piece.where, l.in[kInput]...);
  }
}

// simd_max need not pass a NaN on.
SKERRY_FN float simd_fold(float value, bool sums) {
  if (sums) return simd_sum(value);
  return simd_any(value != value) ? NAN : simd_max(value);
}

// A threadgroup for each row.
template <int... kInput, class Op>
SKERRY_FN void fold_rows(const thread Launch<Op>& l) {
  const long columns = l.in[0].shape.axis[3];
  const int lane = l.index % kLanes;
  Coord rows = l.shape;
  rows.axis[3] = 1;
  const Coord where = portable::coord_of(uint(l.group), rows);
  portable::Folds<float> folds = {};
  SKERRY_UNROLLED for (int pass = 0; pass < Op::kPasses; ++pass) {
    const bool sums = Op::fold(pass) == portable::Fold::sum;
    const float identity = sums ? 0.0f : -INFINITY;
    float folded = identity;
    for (long column = l.index; column < columns; column += l.threads) {
      const float term = l.op.term(pass, folds, float(columns), along_row<float>(l.in[kInput], where, column)...);
      folded = sums ? folded + term : portable::larger(folded, term);
    }
    folded = simd_fold(folded, sums);
    if (l.threads > kLanes) {
      threadgroup float* shared = l.of_simdgroup + pass * kLanes;
      if (lane == 0) shared[l.index / kLanes] = folded;
      threadgroup_barrier(mem_flags::mem_threadgroup);
      folded = simd_fold(lane < l.threads / kLanes ? shared[lane] : identity, sums);
    }
    folds.of[pass] = folded;
  }
  device float* out = static_cast<device float*>(l.out);
  if constexpr (Op::kReduces) {
    if (l.index == 0) out[l.group] = l.op.finish(folds, float(columns));
  } else {
    for (long column = l.index; column < columns; column += l.threads) {
      out[l.group * columns + column] =
          l.op.finish(folds, float(columns), along_row<float>(l.in[kInput], where, column)...);
    }
  }
}

// A SIMD-group for each state.
template <int kParts, int... kInput, class Op>
SKERRY_FN void scan_states(const thread Launch<Op>& l) {
  const long number = l.group * kSimdgroups + l.index / kLanes;
  if (number >= l.count) return;
  const Source initial = l.in[Op::kInputs];
  ScanState<kParts> state = {l.index % kLanes, int(initial.shape.axis[3]), {}};
  const Coord start = portable::coord_of(number * state.size, initial.shape), shape = l.in[0].shape;
  state.load(initial.address<float>(start));

  device float* out = static_cast<device float*>(l.out);
  const long tokens = shape.axis[1], width = shape.axis[2] * shape.axis[3];
  for (Coord where = {{start.axis[0], 0, start.axis[1], start.axis[2]}}; where.axis[1] < tokens; ++where.axis[1]) {
    const float result = l.op.template step<float>(state, where, l.in[kInput]...);
    if (state.lane == 0) out[portable::offset_of(where, {{tokens * width, width, shape.axis[3], 1}})] = result;
  }
  state.store(out + shape.axis[0] * tokens * width + number * state.size);
}

using ThisOp = SKERRY_OP;

}  // namespace skerry::msl

kernel void portable_op(const constant OpArguments<ThisOp>& arguments [[buffer(0)]],
                        const device uchar* in0 [[buffer(1)]], const device uchar* in1 [[buffer(2)]],
                        const device uchar* in2 [[buffer(3)]], const device uchar* in3 [[buffer(4)]],
                        const device uchar* in4 [[buffer(5)]], const device uchar* in5 [[buffer(6)]],
                        device uchar* out [[buffer(7)]], threadgroup float* shared [[threadgroup(0)]],
                        uint group [[threadgroup_position_in_grid]], uint threads [[threads_per_threadgroup]],
                        uint index [[thread_index_in_threadgroup]]) {
  const OpArguments<ThisOp> a = own(arguments);
  const device uchar* data[kOpInputs] = {in0, in1, in2, in3, in4, in5};
  Launch<ThisOp> launch = {a.op,    {},          out,        shared,       a.shape,
                           a.count, long(group), int(index), int(threads), a.is_integer != 0};
  SKERRY_UNROLLED for (int i = 0; i < kOpInputs; ++i) launch.in[i] = {data[i], a.inputs[i].shape, a.inputs[i].strides};
  SKERRY_LAUNCHER(launch);
}
