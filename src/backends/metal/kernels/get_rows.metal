// A thread for each slice of each row, of a table in SKERRY_FORMAT.
#include "backends/metal/kernels/weights.h"

kernel void get_rows(const constant GetRowsArguments& a [[buffer(0)]], const device uchar* table [[buffer(1)]],
                     const device int* indices [[buffer(2)]], device float* out [[buffer(3)]],
                     uint3 group [[threadgroup_position_in_grid]], uint index [[thread_index_in_threadgroup]]) {
  const uint number = group.y * kThreads + index;
  if (number >= a.slices) return;
  const long row = indices[group.x], first = long(number) * kSlice;
  Slice<kSlice> slice = {};
  if (row >= 0 && row < a.rows)
    slice = read_slice<SKERRY_FORMAT, kSlice>(table + row * a.row_bytes, number, int(a.columns));
  SKERRY_UNROLLED for (int i = 0; i < kSlice; ++i) {
    if (first + i < a.columns) out[group.x * a.columns + first + i] = slice[i];
  }
}
