// The generic launcher of scans.
#include <utility>

#include "backends/cuda/kernels/elements.cuh"
#include "backends/cuda/kernels/reduce.cuh"

namespace skerry::cuda {
namespace {

using portable::Coord;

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

}  // namespace

void lower(const ScanStep& step, Lowering& lowering) {
  visit_op(step.op, [&](const auto& op, auto each_input) { launch(step, op, each_input, lowering); });
}

}  // namespace skerry::cuda
