// A threadgroup sorts each run with a bitonic network. An entry is a key above its index, so no two are equal and the
// order is stable. Columns past the row's end get the last key. If there is one run, only its indices are written.
#include "backends/metal/kernels/common.h"
#include "portable/scalars.h"

kernel void sort_runs(const constant SortArguments& a [[buffer(0)]], const device uint* x [[buffer(1)]],
                      device ulong* runs [[buffer(2)]], device int* indices [[buffer(3)]],
                      threadgroup ulong* entries [[threadgroup(0)]], uint group [[threadgroup_position_in_grid]],
                      uint threads [[threads_per_threadgroup]], uint index [[thread_index_in_threadgroup]]) {
  const uint span = uint(a.span);
  const long row = group / uint(a.runs), first = group % uint(a.runs) * a.span;
  for (uint i = index; i < span; i += threads) {
    const long column = first + i;
    const uint key = column < a.columns
                         ? portable::sort_key(x[row * a.columns + column], a.is_integer != 0, a.descending != 0)
                         : ~0u;
    entries[i] = ulong(key) << 32 | ulong(column);
  }
  for (uint merged = 2; merged <= span; merged *= 2) {
    for (uint distance = merged / 2; distance > 0; distance /= 2) {
      threadgroup_barrier(mem_flags::mem_threadgroup);
      for (uint pair = index; pair < span / 2; pair += threads) {
        const uint low = 2 * pair - (pair & (distance - 1)), high = low + distance;
        const ulong one = entries[low], other = entries[high];
        if ((one > other) != ((low & merged) == 0)) continue;
        entries[low] = other;
        entries[high] = one;
      }
    }
  }
  threadgroup_barrier(mem_flags::mem_threadgroup);
  for (uint i = index; i < a.kept; i += threads) {
    if (a.runs == 1) {
      indices[row * a.wanted + i] = int(entries[i]);
    } else {
      runs[group * a.kept + i] = entries[i];
    }
  }
}
