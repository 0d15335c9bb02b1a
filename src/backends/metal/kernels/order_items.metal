// Orders the items of an expert matmul by expert, with a SIMD-group for each. Expert e, whose items start at s, lists
// its tiles from place s / kTile + e on. Those places never collide, so no SIMD-group waits for another.
#include "backends/metal/kernels/products.h"

kernel void order_items(const constant MatmulArguments& arguments [[buffer(0)]],
                        const device int* choices [[buffer(1)]], device int* order [[buffer(2)]],
                        device ItemTile* tiles [[buffer(3)]], uint group [[threadgroup_position_in_grid]],
                        uint lane [[thread_index_in_simdgroup]]) {
  const MatmulArguments a = own(arguments);
  const int expert = int(group);
  const Share share = share_of(a.items, int(lane));
  int earlier = 0, found = 0;
  for (int item = share.begin; item < share.end; ++item) {
    const int choice = is_expert(a, choices[item]) ? choices[item] : a.experts;
    earlier += int(choice < expert);
    found += int(choice == expert);
  }
  const int begin = simd_sum(earlier), end = begin + simd_sum(found);
  int place = begin + simd_prefix_exclusive_sum(found);
  for (int item = share.begin; item < share.end; ++item) {
    if ((is_expert(a, choices[item]) ? choices[item] : a.experts) == expert) order[place++] = item;
  }
  for (int i = int(lane); i <= end / kTile - begin / kTile; i += kLanes) {
    device ItemTile& tile = tiles[begin / kTile + expert + i];
    tile.expert = expert;
    tile.first = begin + i * kTile;
    tile.count = min(end - tile.first, int(kTile));
  }
}
