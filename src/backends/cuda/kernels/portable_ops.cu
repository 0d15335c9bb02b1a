// The generic launchers of the ops that give each output element by itself: maps, casts, moves and index ops.
#include <utility>

#include "backends/cuda/kernels/elements.cuh"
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
  for (int i = 0; i < kEach; ++i) values[i] = i * share.spacing < share.room ? source[i * step] : T{};
}

template <class T, class Share, int kCount>
SKERRY_DEVICE void store_share(const T (&values)[kCount], const Share& share, T* out) {
  out += share.index;
#pragma unroll
  for (int i = 0; i < kCount; ++i) {
    if (i * share.spacing < share.room) out[i * share.spacing] = values[i];
  }
}

template <class Op, size_t... kInput>
__global__ void map_elements(const __grid_constant__ Problem<Op, float, Streamed> p) {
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

template <class Op, size_t... kInput>
void launch(const MapStep& step, const Op& op, std::index_sequence<kInput...>, Lowering& lowering) {
  const Streamed layout(step.out.shape);
  lowering.launch(map_elements<Op, kInput...>, layout.launch_shape(), problem_of<float>(op, step, layout, lowering));
}

template <class Op, size_t... kInput>
void launch(const MoveStep& step, const Op& op, std::index_sequence<kInput...>, Lowering& lowering) {
  const Moved layout{Streamed(step.out.shape), step.out.type == Type::I32};
  lowering.launch(move_elements<Op, kInput...>, layout.elements.launch_shape(),
                  problem_of<uint32_t>(op, step, layout, lowering));
}

template <class Op, size_t... kInput>
void launch(const IndexStep& step, const Op& op, std::index_sequence<kInput...>, Lowering& lowering) {
  const Indexed layout(step.out.shape);
  lowering.launch(index_elements<Op, kInput...>, layout.launch_shape(), problem_of<float>(op, step, layout, lowering));
}

template <class From, class To>
void launch(const CastStep& step, From, To, Lowering& lowering) {
  const Streamed layout(step.out.shape);
  lowering.launch(cast_elements<From, To>, layout.launch_shape(),
                  problem_of<typename To::Bits>(OneInput{}, step, layout, lowering));
}

}  // namespace

void lower(const MapStep& given, Lowering& lowering) {
  MapStep step = given;
  merge_axes(step.inputs, step.out);
  visit_op(step.op, [&](const auto& op, auto each_input) { launch(step, op, each_input, lowering); });
}

void lower(const CastStep& given, Lowering& lowering) {
  CastStep step = given;
  merge_axes(step.inputs, step.out);
  visit_scalars(step.inputs[0].type, step.out.type, [&](auto from, auto to) { launch(step, from, to, lowering); });
}

void lower(const MoveStep& step, Lowering& lowering) {
  visit_op(step.op, [&](const auto& op, auto each_input) { launch(step, op, each_input, lowering); });
}

void lower(const IndexStep& step, Lowering& lowering) {
  visit_op(step.op, [&](const auto& op, auto each_input) { launch(step, op, each_input, lowering); });
}

}  // namespace skerry::cuda
