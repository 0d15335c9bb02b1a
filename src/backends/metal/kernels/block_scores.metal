// A thread for each block of each token, with heads of SKERRY_SIZE.
#include "backends/metal/kernels/attention.h"

kernel void block_scores(const constant AttentionArguments& arguments [[buffer(0)]],
                         const device int* positions [[buffer(1)]], const device int* sequences [[buffer(2)]],
                         const device int* page_table [[buffer(3)]], const device uchar* keys [[buffer(4)]],
                         const device float* q [[buffer(5)]], device float* out [[buffer(6)]],
                         uint3 group [[threadgroup_position_in_grid]], uint index [[thread_index_in_threadgroup]]) {
  const AttentionArguments a = own(arguments);
  const int token = int(group.y), block = int(group.x * kThreads + index);
  if (block >= a.blocks) return;
  const int whole = max(0, positions[token] + 1) >> a.block_shift;
  float score = block < whole ? 0.0f : block == whole ? INFINITY : -INFINITY;
  for (int head = 0; head < a.heads && block < whole; ++head) {
    const long slot = pages_of(a, page_table, sequences[token], 0).slot(a, ((block + 1) << a.block_shift) - 1);
    const device float* query = q + query_row(a, token, head) * SKERRY_SIZE;
    float product = 0;
    for (int piece = 0; piece < SKERRY_SIZE / 8; ++piece) {
      const Slice<8> key = read_cache<portable::F16, SKERRY_SIZE>(keys, slot, piece);
      SKERRY_UNROLLED for (int i = 0; i < 8; ++i) product = fma(query[8 * piece + i], key[i], product);
    }
    score += portable::larger(product, 0.0f);
  }
  out[long(token) * a.blocks + block] = score;
}
