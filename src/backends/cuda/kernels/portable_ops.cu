// The generic launchers of the ops that give each output element by itself: maps, casts, moves and index ops.
#include <optional>
#include <utility>

#include "backends/cuda/kernels/elements.cuh"
#include "graph/bundling.h"
#include "graph/scalar_type.h"

namespace skerry::cuda {
namespace {

constexpr int kEach = 8, kEachIndexed = 4;
using Streamed = Elements<kEach>;
using Indexed = Elements<kEachIndexed>;

template <class T>
SKERRY_DEVICE void load_share(const portable::Source& input, const Streamed::Share& share, T (&values)[kEach]) {
  const T* source = input.address<T>(share.where);
  const int64_t step = input.strides.axis[3] * share.spacing;
#pragma unroll
  for (int i = 0; i < kEach; ++i, source += step) values[i] = i * share.spacing < share.room ? *source : T{};
}

template <class T, class Share, int kCount>
SKERRY_DEVICE void store_share(const T (&values)[kCount], const Share& share, T* out) {
  out += share.index;
#pragma unroll
  for (int i = 0; i < kCount; ++i) {
    if (i * share.spacing < share.room) out[i * share.spacing] = values[i];
  }
}

// Without the bounds, the compiler saves registers by waiting for each load before it starts the next.
template <class Op, size_t... kInput>
__global__ void __launch_bounds__(Streamed::kThreads, 4)
    map_elements(const __grid_constant__ Problem<Op, float, Streamed> p) {
  const Streamed::Share share = p.layout.share();
  follow_previous_kernel();
  float in[Op::kInputs][kEach], results[kEach];
  (load_share(p.inputs[kInput], share, in[kInput]), ...);
#pragma unroll
  for (int i = 0; i < kEach; ++i) results[i] = p.op(in[kInput][i]...);
  store_share(results, share, p.out);
}

struct OneInput {
  static constexpr int kInputs = 1;
};

template <class From, class To>
__global__ void cast_elements(const __grid_constant__ Problem<OneInput, typename To::Bits, Streamed> p) {
  const Streamed::Share share = p.layout.share();
  follow_previous_kernel();
  typename From::Bits in[kEach];
  typename To::Bits results[kEach];
  load_share(p.inputs[0], share, in);
#pragma unroll
  for (int i = 0; i < kEach; ++i) results[i] = portable::Conversion<From, To>::apply(in[i]);
  store_share(results, share, p.out);
}

struct Moved {
  Streamed elements;
  bool is_integer;
};

// The op is asked again only where a run ends among the thread's elements.
template <class Op, size_t... kInput>
__global__ void __launch_bounds__(Streamed::kThreads, 4)
    move_elements(const __grid_constant__ Problem<Op, uint32_t, Moved> p) {
  const Streamed::Share share = p.layout.elements.share();
  follow_previous_kernel();
  uint32_t results[kEach] = {};
  for (int start = 0, end = 0; start < share.room; start = (end + share.spacing - 1) & -share.spacing) {
    portable::Coord where = share.where;
    where.axis[3] += start;
    const portable::Run run = p.op.from(where, p.inputs[kInput]...);
    const uint32_t fill = portable::fill_bits(run, p.layout.is_integer);
    end = run.count < share.room - start ? start + static_cast<int>(run.count) : share.room;
#pragma unroll
    for (int i = 0; i < kEach; ++i) {
      const int place = i * share.spacing;
      if (place >= start && place < end)
        results[i] = run.first != nullptr ? run.first[(place - start) * run.stride] : fill;
    }
  }
  store_share(results, share, p.out);
}

template <class Op, size_t... kInput>
__global__ void index_elements(const __grid_constant__ Problem<Op, float, Indexed> p) {
  const Indexed::Share share = p.layout.share();
  follow_previous_kernel();
  float results[kEachIndexed] = {};
  portable::Coord where = share.where;
#pragma unroll
  for (int i = 0; i < kEachIndexed; ++i, where.axis[3] += share.spacing) {
    if (i * share.spacing < share.room) results[i] = p.op.template at<float>(where, p.inputs[kInput]...);
  }
  store_share(results, share, p.out);
}

// Finding their inputs is most of what index ops do, and offsets of 32 bits take half the instructions.
bool has_narrow_offsets(const Operand& operand) {
  int64_t last = 0;
  for (int axis = 0; axis < operand.shape.rank(); ++axis) last += (operand.shape[axis] - 1) * operand.strides[axis];
  return last <= INT32_MAX;
}

SKERRY_DEVICE uint32_t narrow_offset(const portable::Coord& where, const portable::Coord& strides) {
  uint32_t offset = 0;
#pragma unroll
  for (int axis = 0; axis < portable::kMaxRank; ++axis) {
    offset += static_cast<uint32_t>(where.axis[axis]) * static_cast<uint32_t>(strides.axis[axis]);
  }
  return offset;
}

template <int kCount>
struct BundledInput : portable::Source {
  SKERRY_DEVICE auto operator()(portable::Coord where) const {
    const auto* first = static_cast<const float*>(data);
    const uint32_t offset = narrow_offset(where, strides);
    portable::Bundle<float, kCount> values(first[offset]);
    if (still) return values;
#pragma unroll
    for (int i = 1; i < kCount; ++i) values.of[i] = first[offset + i * step];
    return values;
  }

  uint32_t step;
  bool still;
};

struct Bundled {
  static constexpr int kThreads = 256;

  Bundled(const IndexStep& step, const BundledAxis& bundled, int each)
      : bundles(step.out.shape.padded(1)), strides(step.out.strides.padded(0)), along(bundled.along) {
    out_step = static_cast<uint32_t>(strides.axis[bundled.axis]);
    if (each > 1) {
      is_bundled.axis[bundled.axis] = 1;
      bundles.axis[bundled.axis] = divide_up(along.count, each);
    }
    for (const int64_t size : bundles.axis) count *= size;
  }

  portable::Coord bundles, strides, is_bundled{};  // `bundles` is the output's shape, counted in bundles
  portable::Alike along;
  int64_t count = 1;
  uint32_t out_step;
};

// A thread takes a bundle along an outer axis, and its neighbours those along the row. The last bundle overlaps the one
// before, so that all are full and no load waits on a test. With kStill, only the first input moves along that axis.
template <int kCount, bool kStill, class Op, size_t... kInput>
__global__ void __launch_bounds__(Bundled::kThreads, 4)
    index_bundles(const __grid_constant__ Problem<Op, float, Bundled> p) {
  const Bundled& all = p.layout;
  const int64_t bundle = int64_t{blockIdx.x} * Bundled::kThreads + threadIdx.x;
  portable::Coord where = place_of(bundle & INT32_MAX, all.bundles);
#pragma unroll
  for (int axis = 0; axis < portable::kMaxRank - 1; ++axis) {
    const auto place = static_cast<uint32_t>(where.axis[axis]), last = static_cast<uint32_t>(all.along.count - kCount);
    where.axis[axis] = all.is_bundled.axis[axis] ? min(place * kCount, last) : place;
  }
  follow_previous_kernel();
  if (bundle >= all.count) return;
  const auto results = p.op.template at<portable::Bundle<float, kCount>>(
      where,
      BundledInput<kCount>{p.inputs[kInput], static_cast<uint32_t>(all.along.steps[kInput]), kStill && kInput > 0}...);
  const uint32_t offset = narrow_offset(where, all.strides);
#pragma unroll
  for (int i = 0; i < kCount; ++i) p.out[offset + i * all.out_step] = results.of[i];
}

// It reshapes the step's operands to suit.
template <class AnyStep>
Streamed arrange(AnyStep& step) {
  merge_axes(step.inputs, step.out);
  const bool tiled = bring_dense_axis_near(step.inputs, step.out);
  return Streamed(step.out, tiled);
}

template <class Op, size_t... kInput>
void launch(MapStep step, const Op& op, std::index_sequence<kInput...>, Lowering& lowering) {
  const Streamed layout = arrange(step);
  lowering.launch(map_elements<Op, kInput...>, layout.launch_shape(), problem_of<float>(op, step, layout, lowering));
}

template <class Op, size_t... kInput>
void launch(const MoveStep& step, const Op& op, std::index_sequence<kInput...>, Lowering& lowering) {
  const Moved layout{Streamed(step.out), step.out.type == Type::I32};
  lowering.launch(move_elements<Op, kInput...>, layout.elements.launch_shape(),
                  problem_of<uint32_t>(op, step, layout, lowering));
}

template <class Op, size_t... kInput>
void launch_elements(const IndexStep& step, const Op& op, Lowering& lowering) {
  const Indexed layout(step.out);
  lowering.launch(index_elements<Op, kInput...>, layout.launch_shape(), problem_of<float>(op, step, layout, lowering));
}

template <class Op, size_t... kInput>
void launch(const IndexStep& step, const Op& op, std::index_sequence<kInput...>, Lowering& lowering) {
  launch_elements<Op, kInput...>(step, op, lowering);
}

// Of the axes that fill a bundle, one along which only the first input moves saves loading the others again.
template <class Op, size_t... kInput>
std::optional<BundledAxis> still_axis(const IndexStep& step, const Op& op, int wanted) {
  for (int axis = portable::kMaxRank - 2; axis >= 0; --axis) {
    portable::Alike along = op.alike(axis, {}, input_at(nullptr, step.inputs[kInput])...);
    if (along.count != portable::kRestOfRow || ((kInput > 0 && along.steps[kInput] != 0) || ...)) continue;
    along.count = step.out.shape.padded(1).axis[axis];
    if (along.count >= wanted) return BundledAxis{axis, along};
  }
  return {};
}

template <Bundles Op, size_t... kInput>
void launch(const IndexStep& step, const Op& op, std::index_sequence<kInput...>, Lowering& lowering) {
  if (!has_narrow_offsets(step.out) || !std::ranges::all_of(step.inputs, has_narrow_offsets)) {
    return launch_elements<Op, kInput...>(step, op, lowering);
  }
  const auto in_bundles = [&](const BundledAxis& bundled, int each, auto kernel) {
    const Bundled layout(step, bundled, each);
    lowering.launch(kernel, {dim3(divide_up(layout.count, Bundled::kThreads)), Bundled::kThreads},
                    problem_of<float>(op, step, layout, lowering));
  };
  if (const auto still = still_axis<Op, kInput...>(step, op, 16)) {
    return in_bundles(*still, 16, index_bundles<16, true, Op, kInput...>);
  }
  if (const auto still = still_axis<Op, kInput...>(step, op, 8)) {
    return in_bundles(*still, 8, index_bundles<8, true, Op, kInput...>);
  }
  const BundledAxis any = bundled_axis(step, 8);
  constexpr bool kAlone = Op::kInputs == 1;
  if (any.along.count >= 8) return in_bundles(any, 8, index_bundles<8, kAlone, Op, kInput...>);
  if (any.along.count >= 3) return in_bundles(any, 3, index_bundles<3, kAlone, Op, kInput...>);
  in_bundles(any, 1, index_bundles<1, kAlone, Op, kInput...>);
}

template <class From, class To>
void launch(CastStep step, From, To, Lowering& lowering) {
  const Streamed layout = arrange(step);
  lowering.launch(cast_elements<From, To>, layout.launch_shape(),
                  problem_of<typename To::Bits>(OneInput{}, step, layout, lowering));
}

}  // namespace

void lower(const MapStep& step, Lowering& lowering) {
  visit_op(step.op, [&](const auto& op, auto each_input) { launch(step, op, each_input, lowering); });
}

void lower(const CastStep& step, Lowering& lowering) {
  visit_scalars(step.inputs[0].type, step.out.type, [&](auto from, auto to) { launch(step, from, to, lowering); });
}

void lower(const MoveStep& step, Lowering& lowering) {
  visit_op(step.op, [&](const auto& op, auto each_input) { launch(step, op, each_input, lowering); });
}

void lower(const IndexStep& step, Lowering& lowering) {
  visit_op(step.op, [&](const auto& op, auto each_input) { launch(step, op, each_input, lowering); });
}

}  // namespace skerry::cuda
