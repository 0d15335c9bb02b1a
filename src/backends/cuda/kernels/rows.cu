// The generic launchers of row ops and running sums. A row that is one stretch long is read once and stays in
// registers. Rows that are cut into pieces take a launch for each pass, which leaves a partial fold for each piece.
#include <utility>

#include "backends/cuda/kernels/elements.cuh"
#include "backends/cuda/kernels/row_groups.cuh"
#include "portable/softmaxes.h"

namespace skerry::cuda {
namespace {

constexpr int kQuads = RowGroups::kQuads;

// A fold of portable ops. Unlike Max, it passes NaN on.
struct Folder {
  bool sums;

  SKERRY_DEVICE float identity() const { return sums ? 0 : -INFINITY; }
  SKERRY_DEVICE float operator()(float a, float b) const { return sums ? a + b : portable::larger(a, b); }

  SKERRY_DEVICE float of_partials(const RowGroup& group, const float* partials, int64_t count) const {
    return of_terms(group, count, [&](int i) { return partials[i]; });
  }

  template <class Term>
  SKERRY_DEVICE float of_terms(const RowGroup& group, int64_t count, const Term& term) const {
    float own = identity();
#pragma unroll 4
    for (int i = group.lane; i < count; i += group.lanes) own = (*this)(own, term(i));
    return group.reduce(own, identity(), *this);
  }
};

struct Rows {
  RowGroups groups;
  portable::Coord shape;  // of the rows
  float* partials;        // [passes, rows, pieces]
  // The passes that this launch makes over the elements, where the op's finish counts as one more.
  int first_pass, last_pass;

  SKERRY_DEVICE float* partials_of(int pass, int64_t row) const {
    return partials + (pass * groups.rows + row) * groups.pieces;
  }
};

// Inputs from kVarying on are the same along a row, so the compiler lifts what follows from them alone.
// With kAtOnce, it leaves both partial folds of a softmax after one reading.
template <int kVarying, bool kAtOnce, class Op, size_t... kInput>
__global__ void __launch_bounds__(RowGroups::kMostThreads, kVarying <= 2 ? 2 : 1)
    each_row(const __grid_constant__ Problem<Op, float, Rows> p) {
  const Rows& rows = p.layout;
  const RowGroup group(rows.groups);
  const int64_t columns = rows.groups.columns;
  const portable::Coord where = place_of(group.row, rows.shape);
  const float* const in[] = {kInput == 0 ? static_cast<const float*>(p.inputs[0].data) + group.row * columns
                                         : p.inputs[kInput].template address<float>(where)...};
  follow_previous_kernel();
  const float fixed[] = {kInput >= kVarying && columns > 0 ? *in[kInput] : 0 ...};

  Quad<float> held[kVarying][kQuads];
  bool holds = false;
  // Calls visit(column, room, values), where values(i, input) gives an input's element i of the quad.
  const auto for_quads = [&](const auto& visit) {
    for (int64_t start = group.begin; start < group.end; start += rows.groups.stretch()) {
      const int length = group.length_from(start);
#pragma unroll
      for (int i = 0; i < kVarying; ++i) {
        const int64_t stride = i == 0 ? 1 : p.inputs[i].strides.axis[3];
        if (!holds) load_stretch(group, in[i] + start * stride, length, held[i], stride);
      }
#pragma unroll
      for (int quad = 0; quad < kQuads; ++quad) {
        const int room = length - group.offset(quad);
        if (room <= 0) break;
        visit(start + group.offset(quad), room,
              [&](int i, int input) { return input < kVarying ? held[input][quad].of[i] : fixed[input]; });
      }
    }
    holds = group.end - group.begin <= rows.groups.stretch();
  };

  const auto count = static_cast<float>(columns);
  portable::Folds<float> folds{};
  if constexpr (kAtOnce) {
    const Folder largest{false}, sum{true};
    folds.of[0] = largest.identity();
    for_quads([&](int64_t, int room, const auto& values) {
      const portable::Folds<float> before = folds;
#pragma unroll
      for (int i = 0; i < 4; ++i) {
        if (i < room) folds.of[0] = largest(folds.of[0], p.op.term(0, folds, count, values(i, kInput)...));
      }
      folds.of[1] = portable::rebased(before, folds.of[0]);
#pragma unroll
      for (int i = 0; i < 4; ++i) folds.of[1] += i < room ? p.op.term(1, folds, count, values(i, kInput)...) : 0;
    });
    const float most = group.reduce(folds.of[0], largest.identity(), largest);
    const float total = group.reduce(portable::rebased(folds, most), sum.identity(), sum);
    if (group.lane < 2) rows.partials_of(group.lane, group.row)[group.piece] = group.lane == 0 ? most : total;
  }
#pragma unroll
  for (int pass = 0; pass < Op::kPasses; ++pass) {
    if (kAtOnce) return;
    const Folder fold{Op::fold(pass) == portable::Fold::sum};
    if (pass < rows.first_pass) {
      const float *own = rows.partials_of(pass, group.row), *first = rows.partials_of(0, group.row);
      folds.of[pass] = fold.of_terms(group, rows.groups.pieces, [&](int i) {
        return portable::kIsSoftmax<Op> && pass == 1 ? portable::rebased({{first[i], own[i]}}, folds.of[0]) : own[i];
      });
      continue;
    }
    float own = fold.identity();
    for_quads([&](int64_t, int room, const auto& values) {
#pragma unroll
      for (int i = 0; i < 4; ++i) {
        const float folded = fold(own, p.op.term(pass, folds, count, values(i, kInput)...));
        own = i < room ? folded : own;
      }
    });
    folds.of[pass] = group.reduce(own, fold.identity(), fold);
    if (pass == rows.last_pass) {
      if (group.lane == 0) rows.partials_of(pass, group.row)[group.piece] = folds.of[pass];
      return;
    }
  }
  if (!group.present) return;
  if constexpr (Op::kReduces) {
    if (group.lane == 0 && group.piece == 0) p.out[group.row] = p.op.finish(folds, count);
  } else {
    for_quads([&](int64_t column, int room, const auto& values) {
      Quad<float> results;
#pragma unroll
      for (int i = 0; i < 4; ++i) results.of[i] = p.op.finish(folds, count, values(i, kInput)...);
      store_quad(results, room, p.out + group.row * columns + column);
    });
  }
}

Rows rows_of(const Operand& x, int passes, Lowering& lowering) {
  RowGroups groups(x.shape.rows(), x.shape[-1], lowering.card());
  groups.cut_if_few(lowering.card());
  portable::Coord shape = x.shape.padded(1);
  shape.axis[3] = 1;
  return {groups, shape, lowering.workspace<float>(groups.pieces > 1 ? passes * groups.rows * groups.pieces : 0), 0,
          groups.pieces > 1 ? 0 : passes};
}

template <class Op, size_t... kInput>
void launch(const RowStep& step, const Op& op, std::index_sequence<kInput...>, Lowering& lowering) {
  using Kernel = void (*)(Problem<Op, float, Rows>);
  constexpr bool kIsSoftmax = portable::kIsSoftmax<Op>;
  const Kernel kernels[] = {each_row<kInput + 1, false, Op, kInput...>...};
  const Kernel first_passes[] = {each_row<kInput + 1, kIsSoftmax, Op, kInput...>...};
  for (Rows rows = rows_of(step.inputs[0], Op::kPasses, lowering); rows.last_pass <= Op::kPasses;
       rows.first_pass = ++rows.last_pass) {
    const bool at_once = kIsSoftmax && rows.last_pass == 0;
    lowering.launch((at_once ? first_passes : kernels)[varying_inputs(step) - 1], rows.groups.launch_shape(),
                    problem_of<float>(op, step, rows, lowering));
    rows.last_pass += at_once ? 1 : 0;
    rows.groups.backwards = !rows.groups.backwards;
  }
}

// Over each run of `lanes` lanes of a warp.
SKERRY_DEVICE float sum_up_to_lane(float value, int lanes) {
#pragma unroll
  for (int distance = 1; distance < kWarpSize; distance *= 2) {
    const float before = __shfl_up_sync(kAllLanes, value, distance);
    if ((lane_index() & (lanes - 1)) >= distance) value += before;
  }
  return value;
}

// Gives the sum of the group's earlier lanes, and adds all of them to `total`.
SKERRY_DEVICE float sum_before_lane(const RowGroup& group, float value, float& total) {
  const int lanes = min(group.lanes, kWarpSize), warp = group.lane / kWarpSize;
  const float up_to = sum_up_to_lane(value, lanes), previous = __shfl_up_sync(kAllLanes, up_to, 1);
  float before = total + ((group.lane & (lanes - 1)) > 0 ? previous : 0);
  if (group.lanes <= kWarpSize) {
    total += __shfl_sync(kAllLanes, up_to, lanes - 1, lanes);
    return before;
  }
  const float of_warps = sum_up_to_lane(group.of_warps(up_to, 0.0f), kWarpSize);
  if (warp > 0) before += __shfl_sync(kAllLanes, of_warps, warp - 1);
  total += __shfl_sync(kAllLanes, of_warps, kWarpSize - 1);
  return before;
}

// The partials are the sums of the pieces.
__global__ void __launch_bounds__(RowGroups::kMostThreads, 2)
    running_sums(const __grid_constant__ Problem<portable::Sum, float, Rows> p) {
  const RowGroups& all = p.layout.groups;
  const RowGroup group(all);
  follow_previous_kernel();
  float total = all.pieces > 1 ? Folder{true}.of_partials(group, p.layout.partials_of(0, group.row), group.piece) : 0;
  for (int64_t start = group.begin; start < group.end; start += all.stretch()) {
    const int64_t first = group.row * all.columns + start;
    const int length = group.length_from(start);
    Quad<float> quads[kQuads];
    load_stretch(group, static_cast<const float*>(p.inputs[0].data) + first, length, quads);
#pragma unroll
    for (int quad = 0; quad < kQuads; ++quad) {
      float* sums = quads[quad].of;
      for (int i = 1; i < 4; ++i) sums[i] += sums[i - 1];
      const float before = sum_before_lane(group, sums[3], total);
      for (int i = 0; i < 4; ++i) sums[i] += before;
      if (group.present) store_quad(quads[quad], length - group.offset(quad), p.out + first + group.offset(quad));
    }
  }
}

}  // namespace

void lower(const RowStep& step, Lowering& lowering) {
  visit_op(step.op, [&](const auto& op, auto each_input) { launch(step, op, each_input, lowering); });
}

void lower(const CumsumStep& step, Lowering& lowering) {
  const Rows rows = rows_of(step.inputs[0], 1, lowering);
  const auto problem = problem_of<float>(portable::Sum{}, step, rows, lowering);
  if (rows.groups.pieces > 1)
    lowering.launch(each_row<1, false, portable::Sum, 0>, rows.groups.launch_shape(), problem);
  lowering.launch(running_sums, rows.groups.launch_shape(), problem);
}

}  // namespace skerry::cuda
