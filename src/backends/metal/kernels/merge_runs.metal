// Merges each pair of sorted runs. A thread moves one entry up by the number of the other run's that are below it.
#include "backends/metal/kernels/common.h"

kernel void merge_runs(const constant SortArguments& a [[buffer(0)]], const device ulong* runs [[buffer(1)]],
                       device ulong* merged [[buffer(2)]], device int* indices [[buffer(3)]],
                       uint group [[threadgroup_position_in_grid]], uint index [[thread_index_in_threadgroup]]) {
  const long place = long(group) * kThreads + index;
  if (place >= a.entries) return;
  const long run = place / a.kept, kept = min(long(a.wanted), 2 * a.span);
  const ulong entry = runs[place];
  const device ulong* other = runs + (run ^ 1) * a.kept;
  long below = 0;
  for (long left = a.kept; left > 0;) {
    const bool passes = other[below + left / 2] < entry;
    below += passes ? left / 2 + 1 : 0;
    left = passes ? (left - 1) / 2 : left / 2;
  }
  const long rank = place - run * a.kept + below;
  if (rank >= kept) return;
  if (a.runs == 2) {
    indices[run / 2 * kept + rank] = int(entry);
  } else {
    merged[run / 2 * kept + rank] = entry;
  }
}
