// The chunked form of the rule. With G the running sum of log decays in a chunk, and S the state before it:
//   A[t, s] = beta[t] exp(G[t] - G[s]) k[t] . k[s], for s < t       T = (I + A)^-1
//   P[t, s] = exp(G[t] - G[s]) q[t] . k[s], for s <= t
//   U = T beta (V - exp(G) K S^T)       Y = exp(G) Q S^T + P U       S' = exp(G[last]) S + U^T exp(G[last] - G) K
// This file makes all that does not depend on S, for every chunk at once. scan.cuh does the rest.
#pragma once

#include "backends/cuda/delta/problem.cuh"
#include "backends/cuda/kernels/mma.cuh"
#include "backends/cuda/kernels/reduce.cuh"

namespace skerry::cuda {

constexpr int kChunk = 64;

// Q is stored with this length, and so P is as much larger, to keep both clear of f16's smallest values.
constexpr float kQueryLength = 0x1p14f;

// Rows past a chunk's tokens, and columns past n, are zeros.
struct alignas(16) KeyTiles {
  static constexpr SKERRY_DEVICE Atoms atoms() { return Atoms::by_rows(kDeltaSize); }
  unsigned char k[kChunk * kDeltaSize * sizeof(half)], q[sizeof k];
};

struct alignas(16) HeadTiles {
  static constexpr SKERRY_DEVICE Atoms atoms() { return Atoms::by_rows(kChunk); }
  unsigned char t[kChunk * kChunk * sizeof(half)], p[sizeof t];
};

struct alignas(16) ChunkGates {
  float beta[kChunk];
  float since_start[kChunk], until_end[kChunk];  // exp(G) and exp(G[last] - G)
};

struct Chunk {
  int sequence, first;  // the latter within its run
};

// v, and then y, lie where the step's output will.
struct Chunked {
  DeltaNet net;
  TokenRun* runs;  // by sequence
  int* first_chunks;
  Chunk* chunks;
  int* chunk_count;
  int most_chunks;
  KeyTiles* key_tiles;    // [chunks, key heads]
  HeadTiles* head_tiles;  // [chunks, heads]
  ChunkGates* gates;      // [chunks, heads]
  // [sequences, key heads + heads]: whether a run has a key, or else a value or gate, that is not finite. Products
  // would spread it to earlier tokens, so such a head goes a token at a time.
  bool* spoilt;

  SKERRY_DEVICE bool* spoilt_in(int sequence) const { return spoilt + sequence * (net.key_heads + net.heads); }
  SKERRY_DEVICE bool is_spoilt(int sequence, int head) const {
    return spoilt_in(sequence)[head % net.key_heads] | spoilt_in(sequence)[net.key_heads + head];
  }

  // Gives no tokens past the last chunk.
  SKERRY_DEVICE int locate(int chunk, TokenRun& run, int& first) const {
    if (chunk >= *chunk_count) return 0;
    run = runs[chunks[chunk].sequence];
    first = chunks[chunk].first;
    return min(run.tokens - first, kChunk);
  }
};

// A warpgroup's copies into shared memory, which one use of the barrier awaits.
class Fetch {
 public:
  static SKERRY_DEVICE void init(Barrier& barrier) { barrier.init(kHasBulkCopy ? 1 : kWarpgroupSize); }

  template <class... Parts>
  static SKERRY_DEVICE void start(Barrier& barrier, const Parts&... parts) {
    if constexpr (!kHasBulkCopy) {
      (copy_together<kWarpgroupSize>(static_cast<unsigned char*>(parts.to), parts.from, parts.bytes, threadIdx.x), ...);
      barrier.arrive_after_copies();
    } else if (warp_index() == 0 && elected()) {
      barrier.arrive_expecting((parts.bytes + ...));
      (barrier.copy_bulk(parts.to, parts.from, parts.bytes, l2_policy(false)), ...);
    }
  }

  template <class T>
  SKERRY_DEVICE Fetch(T& shared, const T& global) : to(&shared), from(&global), bytes(sizeof(T)) {}

  void* to;
  const void* from;
  int bytes;
};

// A warpgroup convolves one q, k or v head of a chunk. Each warp takes a quarter of its tokens.
SKERRY_DEVICE void convolve_chunk(const Chunked& c, int chunk, int part) {
  constexpr int kTokens = kChunk / 4, kPast = kDeltaTaps - 1;
  const DeltaNet& p = c.net;
  TokenRun run;
  int first;
  const int count = c.locate(chunk, run, first), row = warp_index() * kTokens, element = 4 * lane_index();
  if (count == 0) return;
  const int head = part - 2 * p.key_heads;
  const int channel = (head < 0 ? part * p.n : 2 * p.key_heads * p.n + head * p.size) + element;
  const bool inside = element < (head < 0 ? p.n : p.size);

  float4 x[kPast + kTokens], taps[kDeltaTaps] = {};
#pragma unroll
  for (int i = 0; i < kPast + kTokens; ++i) {
    const float* input = inside && row + i - kPast < count ? p.input(run, first + row + i - kPast) : nullptr;
    x[i] = input == nullptr ? float4{} : load_vector(input + channel);
  }
#pragma unroll
  for (int age = 0; age < kDeltaTaps && inside; ++age) {
    taps[age] = {p.tap(channel, age), p.tap(channel + 1, age), p.tap(channel + 2, age), p.tap(channel + 3, age)};
  }
  float all_squares = 0;
#pragma unroll
  for (int i = 0; i < kTokens; ++i) {
    float4 value{};
#pragma unroll
    for (int age = 0; age < kDeltaTaps; ++age) {
      if (age < p.taps && row + i < count) value = value + taps[age] * x[kPast + i - age];
    }
    value = apply([](float sum) { return sum * fast_reciprocal(1 + __expf(-sum)); }, value);
    all_squares += sum_of_squares(value);
    if (head >= 0) {
      if (inside && row + i < count) store_vector(p.result(run.first_token + first + row + i, head) + element, value);
      continue;
    }
    const bool is_q = part < p.key_heads;
    const float squares = warp_reduce(sum_of_squares(value), Sum{});
    value =
        value * (row + i < count ? (is_q ? kQueryLength : 1) * portable::delta_inverse_length(squares, p.epsilon) : 0);
    KeyTiles& tiles = c.key_tiles[chunk * p.key_heads + part % p.key_heads];
    unsigned char* to = (is_q ? tiles.q : tiles.k) + KeyTiles::atoms().offset(row + i, element / 8) + element % 8 * 2;
    *reinterpret_cast<uint2*>(to) = {pack_halves(value.x, value.y), pack_halves(value.z, value.w)};
  }
  if (!isfinite(all_squares) && part >= p.key_heads) c.spoilt_in(c.chunks[chunk].sequence)[part - p.key_heads] = true;
}

// A warpgroup makes T, P and the gates of one head of a chunk.
class ChunkSolver {
 public:
  struct Shared {
    KeyTiles keys;
    alignas(16) float a[kChunk][kChunk + 8];
    float beta[kChunk], log2_decay[kChunk];  // the latter summed
    Barrier landed;
  };

  SKERRY_DEVICE ChunkSolver(const Chunked& c, int chunk, int head)
      : c_(c), chunk_(chunk), head_(head), out_(c.head_tiles[chunk * c.net.heads + head]) {}

  SKERRY_DEVICE void run() const {
    TokenRun run;
    int first;
    const int count = c_.locate(chunk_, run, first), key_heads = c_.net.key_heads;
    if (count == 0) return;
    if (threadIdx.x == 0) Fetch::init(shared_.landed);
    fence_async_shared();
    __syncthreads();
    Fetch::start(shared_.landed, Fetch(shared_.keys, c_.key_tiles[chunk_ * key_heads + head_ % key_heads]));
    if (warp_index() == 1) find_gates(run.first_token + first, count);
    shared_.landed.wait(0);
    __syncthreads();
    compare_tokens();
    __syncthreads();
    if (threadIdx.x < kChunk) invert();
  }

 private:
  // Nothing is left after such a decay, and larger ones would cost the sums their digits.
  static constexpr float kLeastLog2Decay = -40;

  // Each lane takes two tokens.
  SKERRY_DEVICE void find_gates(int first_token, int count) const {
    const DeltaNet& p = c_.net;
    const int lane = lane_index();
    float own[2] = {}, beta[2] = {};
#pragma unroll
    for (int i = 0; i < 2; ++i) {
      if (2 * lane + i >= count) continue;
      const int token = first_token + 2 * lane + i;
      own[i] = portable::larger(p.log_decay(p.decay[token][head_], head_) * 1.44269504f, kLeastLog2Decay);
      beta[i] = portable::Sigmoid{}(p.beta[token][head_]);
    }
    float sum = own[0] + own[1];
    if (!isfinite(sum + beta[0] + beta[1])) c_.spoilt_in(c_.chunks[chunk_].sequence)[p.key_heads + head_] = true;
#pragma unroll
    for (int distance = 1; distance < kWarpSize; distance *= 2) {
      const float before = __shfl_up_sync(kAllLanes, sum, distance);
      if (lane >= distance) sum += before;
    }
    const float before = __shfl_up_sync(kAllLanes, sum, 1), total = __shfl_sync(kAllLanes, sum, kWarpSize - 1);
    const float sums[2] = {(lane == 0 ? 0 : before) + own[0], sum};
    ChunkGates& gates = c_.gates[chunk_ * p.heads + head_];
#pragma unroll
    for (int i = 0; i < 2; ++i) {
      shared_.log2_decay[2 * lane + i] = sums[i];
      gates.beta[2 * lane + i] = shared_.beta[2 * lane + i] = beta[i];
      gates.since_start[2 * lane + i] = fast_exp2(sums[i]);
      gates.until_end[2 * lane + i] = fast_exp2(total - sums[i]);
    }
  }

  SKERRY_DEVICE void compare_tokens() const {
    constexpr int kSteps = kDeltaSize / 16;
    const int lane = lane_index(), first_row = 16 * warp_index();
    const uint32_t k = shared_address(shared_.keys.k), q = shared_address(shared_.keys.q);
    uint4 rows[kSteps][2];
    float4 products[2][kChunk / 8] = {};
#pragma unroll
    for (int step = 0; step < kSteps; ++step) {
      const int offset = KeyTiles::atoms().offset(first_row + lane % 16, 2 * step + lane / 16);
      rows[step][0] = load_matrices<false>(k + offset), rows[step][1] = load_matrices<false>(q + offset);
    }
    pin(rows), pin(products);
    start_products();
#pragma unroll
    for (int step = 0; step < kSteps; ++step) multiply_by_rows(products, rows[step], k, KeyTiles::atoms(), step);
    commit_products();
    wait_for_products<0>();
    pin(products), pin(rows);

    const auto store_pair = [&](int t, int s, float2 kk, float2 qk) {
      const float decay[2] = {fast_exp2(shared_.log2_decay[t] - shared_.log2_decay[s]),
                              fast_exp2(shared_.log2_decay[t] - shared_.log2_decay[s + 1])};
      const float beta = shared_.beta[t];
      *reinterpret_cast<float2*>(&shared_.a[t][s]) = {beta * decay[0] * kk.x, beta * decay[1] * kk.y};
      *reinterpret_cast<uint32_t*>(out_.p + HeadTiles::atoms().offset(t, s / 8) + s % 8 * 2) =
          pack_halves(s <= t ? decay[0] * qk.x : 0, s < t ? decay[1] * qk.y : 0);
    };
#pragma unroll
    for (int group = 0; group < kChunk / 8; ++group) {
      const float4 kk = products[0][group], qk = products[1][group];
      store_pair(first_row + lane / 4, 8 * group + 2 * (lane % 4), {kk.x, kk.y}, {qk.x, qk.y});
      store_pair(first_row + lane / 4 + 8, 8 * group + 2 * (lane % 4), {kk.z, kk.w}, {qk.z, qk.w});
    }
  }

  // Each thread finds a column by forward substitution, in f32. Only what lies below A's diagonal is used.
  SKERRY_DEVICE void invert() const {
    const int s = threadIdx.x;
    float column[kChunk];
#pragma unroll
    for (int t = 0; t < kChunk; ++t) {
      float sums[4] = {t == s ? 1.0f : 0.0f};
#pragma unroll
      for (int i = 0; i < t; i += 4) {
        const float4 a = load_vector(&shared_.a[t][i]);
        sums[0] -= a.x * column[i];
        if (i + 1 < t) sums[1] -= a.y * column[i + 1];
        if (i + 2 < t) sums[2] -= a.z * column[i + 2];
        if (i + 3 < t) sums[3] -= a.w * column[i + 3];
      }
      column[t] = sums[0] + sums[1] + (sums[2] + sums[3]);
      *reinterpret_cast<half*>(out_.t + HeadTiles::atoms().offset(t, s / 8) + s % 8 * 2) = __float2half(column[t]);
    }
  }

  const Chunked& c_;
  const int chunk_, head_;
  HeadTiles& out_;
  Shared& shared_ = *reinterpret_cast<Shared*>(dynamic_shared);
};

}  // namespace skerry::cuda
