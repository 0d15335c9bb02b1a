// Attention for decoding, with heads of SKERRY_SIZE. A SIMD-group takes one split of one token's positions, for four
// heads that share a cache head, which are the components of a float4. A team of lanes reads each cached head, eight
// elements to a lane, and keeps a running softmax. merge_splits joins the results.
#include "backends/metal/kernels/attention.h"

namespace skerry::msl {

SKERRY_CONST int kSize = SKERRY_SIZE;
SKERRY_CONST int kTeam = kSize <= 64 ? 8 : kSize <= 128 ? 16 : 32, kTeams = kLanes / kTeam;
SKERRY_CONST int kPieces = (kSize / 8 + kTeam - 1) / kTeam;
SKERRY_CONST int kTogether = 4;   // positions that a team reads for each rescaling of its sums
SKERRY_CONST int kShortest = 32;  // no split is shorter, but the last

SKERRY_FN float4 across_teams(float4 value) {
  SKERRY_UNROLLED for (int distance = kTeam; distance < kLanes; distance *= 2) value += from_partner(value, distance);
  return value;
}

}  // namespace skerry::msl

kernel void attend_few(const constant AttentionArguments& arguments [[buffer(0)]],
                       const device int* positions [[buffer(1)]], const device int* sequences [[buffer(2)]],
                       const device int* page_table [[buffer(3)]], const device int* horizons [[buffer(4)]],
                       const device uchar* keys [[buffer(5)]], const device uchar* values [[buffer(6)]],
                       const device float* queries [[buffer(7)]], device SplitSoftmax* softmaxes [[buffer(8)]],
                       device float* split_sums [[buffer(9)]], const device float* mask [[buffer(10)]],
                       uint3 group [[threadgroup_position_in_grid]], uint simdgroup [[simdgroup_index_in_threadgroup]],
                       uint lane [[thread_index_in_simdgroup]]) {
  const AttentionArguments a = own(arguments);
  const int token = int(group.z), split = int(group.x * kSimdgroups + simdgroup);
  if (split >= a.splits) return;
  const int sharing = a.heads / a.kv_heads, fours = divide_up(sharing, kHeadsTogether), kv_head = int(group.y) / fours;
  const int first_head = kv_head * sharing + int(group.y) % fours * kHeadsTogether;
  const int heads = min((kv_head + 1) * sharing - first_head, int(kHeadsTogether));
  const long first_result = (long(token) * a.heads + first_head) * a.splits + split;

  const Seen seen = seen_by(a, positions, horizons, token);
  const int length = max(divide_up(seen.end - seen.begin, a.splits), int(kShortest));
  const int begin = seen.begin + split * length, end = min(begin + length, seen.end);
  if (begin >= end) {
    if (int(lane) < heads) softmaxes[first_result + lane * a.splits].total = 0;
    return;
  }

  const int team = int(lane / kTeam), member = int(lane % kTeam);
  const Pages pages = pages_of(a, page_table, sequences[token], kv_head);
  float4 q[kPieces][8], sums[kPieces][8], slopes;
  SKERRY_UNROLLED for (int h = 0; h < kHeadsTogether; ++h) {
    const int head = first_head + min(h, heads - 1);
    const device float* query = queries + query_row(a, token, head) * kSize;
    slopes[h] = slope_of(a, head);
    SKERRY_UNROLLED for (int i = 0; i < kPieces * 8; ++i) {
      const int column = (i / 8 * kTeam + member) * 8 + i % 8;
      q[i / 8][i % 8][h] = column < kSize ? query[column] : 0.0f;
      sums[i / 8][i % 8][h] = 0;
    }
  }

  float4 largest = float4(float(kNoScore)), total = float4(0.0f);
  for (int start = begin; start < end; start += kTogether * kTeams) {
    // Past the end, a team reads the last position again, and does not see it.
    bool sees[kTogether];
    long slots[kTogether];
    float4 scores[kTogether];
    const float4 before = largest;
    SKERRY_UNROLLED for (int j = 0; j < kTogether; ++j) {
      const int position = start + j * kTeams + team;
      slots[j] = pages.slot(a, min(position, end - 1));
      float4 product = float4(0.0f);
      SKERRY_UNROLLED for (int p = 0; p < kPieces; ++p) {
        if ((p * kTeam + member) * 8 >= kSize) continue;
        const Slice<8> key = read_cache<SKERRY_KEYS, kSize>(keys, slots[j], p * kTeam + member);
        SKERRY_UNROLLED for (int i = 0; i < 8; ++i) product = fma(q[p][i], float4(key[i]), product);
      }
      product = team_sum<kTeam>(product) * a.scale;
      sees[j] = position < end && !hides(a, mask, token, position);
      scores[j] = sees[j] ? score_of(a, product, slopes, seen.own, position) : float4(-INFINITY);
      largest = fmax(largest, scores[j]);
    }
    const float4 kept = weight_of(before, largest);
    total *= kept;
    SKERRY_UNROLLED for (int i = 0; i < kPieces * 8; ++i) sums[i / 8][i % 8] *= kept;
    SKERRY_UNROLLED for (int j = 0; j < kTogether; ++j) {
      const float4 weight = weight_of(scores[j], largest);
      total += weight;
      SKERRY_UNROLLED for (int p = 0; p < kPieces; ++p) {
        if (!sees[j] || (p * kTeam + member) * 8 >= kSize) continue;
        const Slice<8> value = read_cache<SKERRY_VALUES, kSize>(values, slots[j], p * kTeam + member);
        SKERRY_UNROLLED for (int i = 0; i < 8; ++i) sums[p][i] = fma(weight, float4(value[i]), sums[p][i]);
      }
    }
  }

  const float4 overall = simd_max(largest), kept = weight_of(largest, overall);
  total = across_teams(total * kept);
  SKERRY_UNROLLED for (int i = 0; i < kPieces * 8; ++i) {
    const float4 sum = across_teams(sums[i / 8][i % 8] * kept);
    const int column = (i / 8 * kTeam + member) * 8 + i % 8;
    SKERRY_UNROLLED for (int h = 0; h < kHeadsTogether; ++h) {
      if (team == 0 && h < heads && column < kSize) split_sums[(first_result + h * a.splits) * kSize + column] = sum[h];
    }
  }
  if (int(lane) >= heads) return;
  device SplitSoftmax& softmax = softmaxes[first_result + lane * a.splits];
  softmax.largest = overall[lane];
  softmax.total = total[lane];
}
