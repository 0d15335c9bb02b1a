// A SIMD-group carries one row of one head's state through a run, in its registers.
#include "backends/metal/kernels/delta_net.h"
#include "backends/metal/kernels/scan_state.h"
#include "portable/scan/gated_delta_rule.h"

kernel void delta_rule(const constant DeltaArguments& arguments [[buffer(0)]],
                       const device int* positions [[buffer(1)]], const device int* sequences [[buffer(2)]],
                       const device int* slots [[buffer(3)]], const device int* starts [[buffer(4)]],
                       const device float* mixed [[buffer(5)]], const device float* rates [[buffer(6)]],
                       device float* states [[buffer(7)]], device float* out [[buffer(8)]],
                       uint3 group [[threadgroup_position_in_grid]], uint simdgroup [[simdgroup_index_in_threadgroup]],
                       uint lane [[thread_index_in_simdgroup]]) {
  const DeltaArguments a = own(arguments);
  const DeltaBatch batch = {a, positions, sequences, slots};
  const int first = starts[group.z], head = int(group.y), row = head * a.size + int(group.x * kSimdgroups + simdgroup);
  if (first < 0) return;
  ScanState<portable::kDeltaMaxSize / kLanes> state = {int(lane), a.n, {}};
  if (positions[first] > 0) state.load(states + (batch.slot(first, false) * a.heads * a.size + row) * a.n);

  // The rule sees one sequence with one head and one column.
  const Coord one = {{1, 1, 1, 1}}, by_channels = {{0, a.channels, 0, 1}};
  const device float* key_head = mixed + head % a.key_heads * a.n;
  const Source q = {key_head, one, by_channels}, k = {key_head + a.key_heads * a.n, one, by_channels};
  const Source v = {mixed + 2 * a.key_heads * a.n + row, one, by_channels};
  const Source decay = {rates + 2 * head, one, {{0, 2 * a.heads, 0, 0}}};
  const Source beta = {rates + 2 * head + 1, one, {{0, 0, 2 * a.heads, 0}}};
  for (int token = first; batch.same_run(first, token); ++token) {
    const float y = portable::GatedDeltaRule{}.step<float>(state, {{0, token, 0, 0}}, v, q, k, decay, beta);
    if (lane == 0) out[long(token) * a.heads * a.size + row] = y;
  }
  state.store(states + (batch.slot(first, true) * a.heads * a.size + row) * a.n);
}
