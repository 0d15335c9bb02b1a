// The generic launchers that work along rows: reductions, scans and running sums.
#include <utility>

#include "backends/cuda/kernels/elements.cuh"
#include "backends/cuda/kernels/reduce.cuh"

namespace skerry::cuda {
namespace {

using portable::Coord;

constexpr int kMaxThreads = 1024, kEach = 8;

// Unlike Max, it passes NaN on.
struct Larger {
  SKERRY_DEVICE float operator()(float a, float b) const { return portable::larger(a, b); }
};

dim3 threads_for(int64_t columns) {
  return dim3(std::clamp<int64_t>(round_up(divide_up(columns, kEach), kWarpSize), kWarpSize, kMaxThreads));
}

// Calls visit(column, values), once kEach of a thread's columns are loaded, so that those loads are in flight together.
template <int kInputs, class Visit>
SKERRY_DEVICE void for_columns(const float* const* rows, const portable::Source* inputs, int64_t columns,
                               const Visit& visit) {
  const int spacing = blockDim.x;
  for (int64_t first = threadIdx.x; first < columns; first += kEach * spacing) {
    const int room = columns - first < kEach * spacing ? static_cast<int>(columns - first) : kEach * spacing;
    float values[kEach][kInputs];
#pragma unroll
    for (int input = 0; input < kInputs; ++input) {
      const int64_t stride = input == 0 ? 1 : inputs[input].strides.axis[3];
      const float* source = rows[input] + first * stride;
#pragma unroll
      for (int i = 0; i < kEach; ++i) values[i][input] = i * spacing < room ? source[i * spacing * stride] : 0;
    }
#pragma unroll
    for (int i = 0; i < kEach; ++i) {
      if (i * spacing < room) visit(first + i * spacing, values[i]);
    }
  }
}

template <class Op, size_t... kInput>
__global__ void __launch_bounds__(kMaxThreads) each_row(const __grid_constant__ Problem<Op, float, Coord> p) {
  follow_previous_kernel();
  const int64_t columns = p.inputs[0].shape.axis[3];
  const Coord where = portable::coord_of<uint32_t>(blockIdx.x, p.layout);
  const float* const rows[] = {kInput == 0 ? static_cast<const float*>(p.inputs[0].data) + blockIdx.x * columns
                                           : p.inputs[kInput].template address<float>(where)...};
  const auto count = static_cast<float>(columns);
  portable::Folds<float> folds{};
#pragma unroll
  for (int pass = 0; pass < Op::kPasses; ++pass) {
    const bool sums = Op::fold(pass) == portable::Fold::sum;
    float own = sums ? 0 : -INFINITY;
    for_columns<Op::kInputs>(rows, p.inputs, columns, [&](int64_t, const float* values) {
      const float term = p.op.term(pass, folds, count, values[kInput]...);
      own = sums ? own + term : portable::larger(own, term);
    });
    folds.of[pass] = sums ? block_reduce(own, 0.0f, Sum{}) : block_reduce(own, -INFINITY, Larger{});
  }
  if constexpr (Op::kReduces) {
    if (threadIdx.x == 0) p.out[blockIdx.x] = p.op.finish(folds, count);
  } else {
    float* out = p.out + blockIdx.x * columns;
    for_columns<Op::kInputs>(rows, p.inputs, columns, [&](int64_t column, const float* values) {
      out[column] = p.op.finish(folds, count, values[kInput]...);
    });
  }
}

template <class Op, size_t... kInput>
void launch(const RowStep& step, const Op& op, std::index_sequence<kInput...>, Lowering& lowering) {
  Coord rows = step.out.shape.padded(1);
  rows.axis[3] = 1;
  lowering.launch(each_row<Op, kInput...>, {dim3(step.out.shape.rows()), threads_for(step.inputs[0].shape[-1])},
                  problem_of<float>(op, step, rows, lowering));
}

// A warp holds one state in registers. Lanes past its end hold zeros.
template <int kParts>
struct ScanState {
  SKERRY_DEVICE int index(int part) const { return part * kWarpSize + lane_index(); }
  SKERRY_DEVICE int parts() const { return kParts; }
  SKERRY_DEVICE float get(int part) const { return values[part]; }
  SKERRY_DEVICE void set(int part, float value) { values[part] = index(part) < size ? value : 0; }
  SKERRY_DEVICE float position(int part) const { return static_cast<float>(index(part)); }
  SKERRY_DEVICE float total(float value) const { return warp_reduce(value, Sum{}); }
  SKERRY_DEVICE float row(const portable::Source& input, Coord where, int part) const {
    return index(part) < size ? input.address<float>(where)[index(part)] : 0;
  }

  int size;
  float values[kParts];
};

constexpr int kScanWarps = 4;

// The layout is the number of states.
template <int kParts, class Op, size_t... kInput>
__global__ void each_state(const __grid_constant__ Problem<Op, float, int64_t> p) {
  follow_previous_kernel();
  const int64_t lane = int64_t{blockIdx.x} * kScanWarps + warp_index();
  if (lane >= p.layout) return;
  const portable::Source& initial = p.inputs[Op::kInputs];
  ScanState<kParts> state{static_cast<int>(initial.shape.axis[3]), {}};
  const Coord start = portable::coord_of<int64_t>(lane * state.size, initial.shape), &shape = p.inputs[0].shape;
#pragma unroll
  for (int part = 0; part < kParts; ++part) state.set(part, state.row(initial, start, part));

  const int64_t tokens = shape.axis[1], width = shape.axis[2] * shape.axis[3];
  float* column = p.out + start.axis[0] * tokens * width + start.axis[1] * shape.axis[3] + start.axis[2];
  for (int64_t token = 0; token < tokens; ++token) {
    const Coord where{{start.axis[0], token, start.axis[1], start.axis[2]}};
    const float result = p.op.template step<float>(state, where, p.inputs[kInput]...);
    if (lane_index() == 0) column[token * width] = result;
  }
  float* last = p.out + shape.axis[0] * tokens * width + lane * state.size;
#pragma unroll
  for (int part = 0; part < kParts; ++part) {
    if (state.index(part) < state.size) last[state.index(part)] = state.get(part);
  }
}

template <class Op, size_t... kInput>
void launch(const ScanStep& step, const Op& op, std::index_sequence<kInput...>, Lowering& lowering) {
  const int64_t states = step.inputs.back().shape.rows(), size = step.inputs.back().shape[-1];
  void (*kernel)(Problem<Op, float, int64_t>) = each_state<portable::kMaxStateSize / kWarpSize, Op, kInput...>;
  if (size <= 4 * kWarpSize) kernel = each_state<4, Op, kInput...>;
  if (size <= kWarpSize) kernel = each_state<1, Op, kInput...>;
  lowering.launch(kernel, {dim3(divide_up(states, kScanWarps)), kScanWarps * kWarpSize},
                  problem_of<float>(op, step, states, lowering));
}

struct RunningSums {
  const float* x;
  float* out;
  int64_t columns;
};

SKERRY_DEVICE float sum_up_to_lane(float value) {
#pragma unroll
  for (int distance = 1; distance < kWarpSize; distance *= 2) {
    const float before = __shfl_up_sync(kAllLanes, value, distance);
    if (lane_index() >= distance) value += before;
  }
  return value;
}

// Each warp sums a stretch of the row from zero, and then adds the totals of the warps before it.
__global__ void __launch_bounds__(kMaxThreads) running_sums(const RunningSums p) {
  __shared__ float of_warp[kWarpSize];
  follow_previous_kernel();
  const float* x = p.x + blockIdx.x * p.columns;
  float* out = p.out + blockIdx.x * p.columns;
  const int warp = warp_index(), warps = blockDim.x / kWarpSize;
  float carried = 0;
  for (int64_t start = 0; start < p.columns; start += kEach * blockDim.x) {
    const int64_t first = start + warp * kEach * kWarpSize + lane_index();
    float sums[kEach], total = 0;
#pragma unroll
    for (int i = 0; i < kEach; ++i) sums[i] = first + i * kWarpSize < p.columns ? x[first + i * kWarpSize] : 0;
#pragma unroll
    for (int i = 0; i < kEach; ++i) {
      sums[i] = total + sum_up_to_lane(sums[i]);
      total = __shfl_sync(kAllLanes, sums[i], kWarpSize - 1);
    }
    __syncthreads();
    if (lane_index() == 0) of_warp[warp] = total;
    __syncthreads();
    const float totals = sum_up_to_lane(lane_index() < warps ? of_warp[lane_index()] : 0);
    const float before = carried + (warp > 0 ? __shfl_sync(kAllLanes, totals, warp - 1) : 0);
    carried += __shfl_sync(kAllLanes, totals, kWarpSize - 1);
#pragma unroll
    for (int i = 0; i < kEach; ++i) {
      if (first + i * kWarpSize < p.columns) out[first + i * kWarpSize] = before + sums[i];
    }
  }
}

}  // namespace

void lower(const RowStep& step, Lowering& lowering) {
  visit_op(step.op, [&](const auto& op, auto each_input) { launch(step, op, each_input, lowering); });
}

void lower(const ScanStep& step, Lowering& lowering) {
  visit_op(step.op, [&](const auto& op, auto each_input) { launch(step, op, each_input, lowering); });
}

void lower(const CumsumStep& step, Lowering& lowering) {
  const RunningSums p{lowering.address<float>(step.inputs[0]), lowering.address<float>(step.out), step.out.shape[-1]};
  lowering.launch(running_sums, {dim3(step.out.shape.rows()), threads_for(p.columns)}, p);
}

}  // namespace skerry::cuda
