// The generic launchers, which run every op of src/portable.
#include <utility>

#include "backends/cuda/kernels/reduce.cuh"
#include "backends/cuda/lowering.h"
#include "base/math.h"

namespace skerry::cuda {
namespace {

using portable::Coord;
using portable::kMaxRank;

constexpr int kThreads = 256;

struct Reader {
  const void* data;
  Coord shape, strides;
  bool is_integer;

  SKERRY_DEVICE float operator()(Coord where) const {
    int64_t offset = 0;
#pragma unroll
    for (int axis = 0; axis < kMaxRank; ++axis) offset += where.axis[axis] * strides.axis[axis];
    return is_integer ? static_cast<const int32_t*>(data)[offset] : static_cast<const float*>(data)[offset];
  }
};

template <class Op>
struct Elements {
  Op op;
  Reader inputs[Op::kInputs > 0 ? Op::kInputs : 1];
  float* out;
  Coord shape;
  int64_t count;
};

template <class Index>
SKERRY_DEVICE Coord coord_of(Index index, const Coord& shape) {
  Coord where;
#pragma unroll
  for (int axis = kMaxRank - 1; axis > 0; --axis) {
    const auto size = static_cast<Index>(shape.axis[axis]);
    where.axis[axis] = index % size;
    index /= size;
  }
  where.axis[0] = index;
  return where;
}

template <bool kMap, class Op, size_t... kInput>
SKERRY_DEVICE float element(const Elements<Op>& p, Coord where, std::index_sequence<kInput...>) {
  if constexpr (kMap) {
    return p.op(p.inputs[kInput](where)...);
  } else {
    return p.op.template at<float>(where, p.inputs[kInput]...);
  }
}

template <bool kMap, class Op>
__global__ void each_element(const __grid_constant__ Elements<Op> p) {
  follow_previous_kernel();
  const int64_t i = int64_t{blockIdx.x} * kThreads + threadIdx.x;
  if (i >= p.count) return;
  // Division is far cheaper in 32 bits.
  const Coord where = p.count <= UINT32_MAX ? coord_of<uint32_t>(i, p.shape) : coord_of<int64_t>(i, p.shape);
  p.out[i] = element<kMap>(p, where, std::make_index_sequence<Op::kInputs>());
}

template <class Op, size_t... kInput>
SKERRY_DEVICE float4 four_elements(const Elements<Op>& p, int64_t i, std::index_sequence<kInput...>) {
  const float4 in[] = {static_cast<const float4*>(p.inputs[kInput].data)[i]...};
  return {p.op(in[kInput].x...), p.op(in[kInput].y...), p.op(in[kInput].z...), p.op(in[kInput].w...)};
}

template <class Op>
__global__ void map_dense(const __grid_constant__ Elements<Op> p) {
  follow_previous_kernel();
  const int64_t i = int64_t{blockIdx.x} * kThreads + threadIdx.x;
  if (i < p.count / 4)
    reinterpret_cast<float4*>(p.out)[i] = four_elements(p, i, std::make_index_sequence<Op::kInputs>());
}

template <class Op>
struct Rows {
  Op op;
  const float* x;
  float* out;
  int64_t columns;
};

template <class Op>
__global__ void each_row(Rows<Op> p) {
  follow_previous_kernel();
  const float* x = p.x + blockIdx.x * p.columns;
  const auto count = static_cast<float>(p.columns);
  portable::Folds<float> folds{};
#pragma unroll
  for (int pass = 0; pass < Op::kPasses; ++pass) {
    const auto fold = [&](float identity, auto combine) {
      float own = identity;
#pragma unroll 4
      for (int64_t i = threadIdx.x; i < p.columns; i += blockDim.x)
        own = combine(own, p.op.term(pass, x[i], folds, count));
      return block_reduce(own, identity, combine);
    };
    folds.of[pass] = Op::fold(pass) == portable::Fold::sum ? fold(0, Sum{}) : fold(-INFINITY, Max{});
  }
#pragma unroll 4
  for (int64_t i = threadIdx.x; i < p.columns; i += blockDim.x)
    p.out[blockIdx.x * p.columns + i] = p.op.finish(x[i], folds, count);
}

template <class Op, class Step>
Elements<Op> elements_of(const Op& op, const Step& step, const Lowering& lowering) {
  Elements<Op> p{op, {}, lowering.address<float>(step.out), step.out.shape.padded(1), step.out.shape.elements()};
  for (size_t i = 0; i < step.inputs.size(); ++i) {
    const Operand& input = step.inputs[i];
    p.inputs[i] = {lowering.address<void>(input), input.shape.padded(1), input.strides.padded(0),
                   input.type == Type::I32};
  }
  return p;
}

LaunchShape one_thread_each(int64_t count) { return {dim3(divide_up(count, kThreads)), kThreads}; }

bool reads_as_vectors(const Operand& input) {
  return input.type == Type::F32 && input.strides == dense_strides(input.shape) && input.offset % 16 == 0 &&
         input.shape.elements() % 4 == 0;
}

}  // namespace

void lower(const MapStep& step, Lowering& lowering) {
  std::visit(
      [&]<class Op>(const Op& op) {
        const Elements<Op> p = elements_of(op, step, lowering);
        if (std::all_of(step.inputs.begin(), step.inputs.end(), reads_as_vectors)) {
          lowering.launch(map_dense<Op>, one_thread_each(p.count / 4), p);
        } else {
          lowering.launch(each_element<true, Op>, one_thread_each(p.count), p);
        }
      },
      step.op);
}

void lower(const IndexStep& step, Lowering& lowering) {
  std::visit(
      [&]<class Op>(const Op& op) {
        const Elements<Op> p = elements_of(op, step, lowering);
        lowering.launch(each_element<false, Op>, one_thread_each(p.count), p);
      },
      step.op);
}

void lower(const RowStep& step, Lowering& lowering) {
  const int64_t columns = step.x.shape[-1];
  const dim3 threads(std::min<int64_t>(round_up(divide_up(columns, 8), kWarpSize), 1024));
  std::visit(
      [&]<class Op>(const Op& op) {
        const Rows<Op> p{op, lowering.address<float>(step.x), lowering.address<float>(step.out), columns};
        lowering.launch(each_row<Op>, {dim3(step.x.shape.rows()), threads}, p);
      },
      step.op);
}

}  // namespace skerry::cuda
