// Sampling as portable/sampling.h defines it, with no sort: each filter is a threshold on the logits. One kernel finds
// the largest logit of each chunk of a row; then a block for each row reads only the chunks that matter. Weights are
// summed as integers, so the order in which threads meet them changes nothing.
#include <cfloat>

#include "backends/cuda/kernels/reduce.cuh"
#include "backends/cuda/lowering.h"
#include "base/math.h"
#include "portable/sampling.h"

namespace skerry::cuda {
namespace {

constexpr int kChunks = 1024, kThreads = kChunks, kChunkWarps = 8;
constexpr int kMaxRanked = 256, kGroupLanes = 8, kGroups = kThreads / kGroupLanes;

struct Sample {
  const float* logits;
  float* adjusted;  // [row][chunk][chunk_size], with NaN past the row's end
  float* largest;   // [row][chunk]
  const portable::SamplingRow* options;
  const portable::LogitAdjustment* adjustments;
  int32_t* out;
  int32_t vocabulary, chunk_size, adjustment_count;  // a chunk is whole vectors for every lane
};

// A warp for each chunk.
__global__ void adjust(Sample p) {
  follow_previous_kernel();
  const int row = blockIdx.x, chunk = blockIdx.y * kChunkWarps + warp_index(), first = chunk * p.chunk_size;
  const float* logits = p.logits + static_cast<size_t>(row) * p.vocabulary;
  float* adjusted = p.adjusted + static_cast<size_t>(row) * kChunks * p.chunk_size;
  const auto adjustment_at = [&](int i) {
    return i < p.adjustment_count ? p.adjustments[row * p.adjustment_count + i] : portable::LogitAdjustment{-1};
  };
  portable::LogitAdjustment adjustment = adjustment_at(lane_index());

  const auto copy = [&](const float* from, int size) {
    float largest = -INFINITY;
#pragma unroll 1
    for (int start = first + lane_index(); start < first + p.chunk_size; start += 4 * kWarpSize) {
      float values[4];
#pragma unroll
      for (int i = 0; i < 4; ++i) values[i] = start + i * kWarpSize < size ? from[start + i * kWarpSize] : NAN;
#pragma unroll
      for (int i = 0; i < 4; ++i) largest = fmaxf(largest, adjusted[start + i * kWarpSize] = values[i]);
    }
    __syncwarp();
    return largest;
  };
  float largest = copy(logits, p.vocabulary);
  bool changed = false;
  for (int next = kWarpSize;; adjustment = adjustment_at(next + lane_index()), next += kWarpSize) {
    const uint32_t ended = __ballot_sync(kAllLanes, adjustment.token < 0);
    const bool listed = ended == 0 || lane_index() < __ffs(ended) - 1;
    if (listed && adjustment.token >= first && adjustment.token < min(first + p.chunk_size, p.vocabulary)) {
      adjusted[adjustment.token] = adjustment.apply(logits[adjustment.token]);
      changed = true;
    }
    if (ended != 0) break;
  }
  __syncwarp();
  if (__any_sync(kAllLanes, changed)) largest = copy(adjusted, p.vocabulary);
  p.largest[row * kChunks + chunk] = warp_reduce(largest, Max{});
}

// Integers in the order of their floats, with the two zeros as one.
SKERRY_DEVICE uint32_t ordered(float value) {
  const uint32_t bits = __float_as_uint(value + 0.0f);
  return bits >> 31 != 0 ? ~bits : bits | 0x80000000;
}

SKERRY_DEVICE float unordered(uint32_t key) { return __uint_as_float(key >> 31 != 0 ? key & 0x7fffffff : ~key); }

// The logits that are at least a floor. Thread i answers for chunk i until they are few, and then for one of them.
class Candidates {
 public:
  SKERRY_DEVICE explicit Candidates(const Sample& p)
      : row_(p.adjusted + static_cast<size_t>(blockIdx.x) * kChunks * p.chunk_size),
        chunk_size_(p.chunk_size),
        logit_(p.largest[blockIdx.x * kChunks + threadIdx.x]) {}

  SKERRY_DEVICE float largest() const { return logit_; }
  SKERRY_DEVICE float floor() const { return floor_; }

  SKERRY_DEVICE void raise_floor(float floor) {
    floor_ = fmaxf(floor_, floor);
    if (listed_ || __syncthreads_count(logit_ >= floor_) > kChunks / 4) return;
    __shared__ int tokens[kThreads], count;
    __shared__ float logits[kThreads];
    if (threadIdx.x == 0) count = 0;
    __syncthreads();
    for_each([&](int token, float logit) {
      const int at = atomicAdd(&count, 1);
      if (at < kThreads) tokens[at] = token, logits[at] = logit;
    });
    __syncthreads();
    listed_ = count <= kThreads;
    if (listed_) token_ = tokens[threadIdx.x], logit_ = threadIdx.x < count ? logits[threadIdx.x] : NAN;
  }

  // Those from `low` to `high`.
  template <class Visit>
  SKERRY_DEVICE void for_each(Visit visit, float low = -INFINITY, float high = INFINITY) const {
    low = fmaxf(low, floor_);
    const auto within = [&](float logit) { return (logit >= low) & (logit <= high); };
    if (listed_) {
      if (within(logit_)) visit(token_, logit_);
      return;
    }
    // Four chunks at once, eight lanes to each.
    for (uint32_t chunks = __ballot_sync(kAllLanes, logit_ >= low); chunks != 0;) {
      int own = -1;
#pragma unroll
      for (int i = 0; i < 4; ++i, chunks &= chunks - 1) own = i == lane_index() / 8 ? __ffs(chunks) - 1 : own;
      const int first = (threadIdx.x - lane_index() + own) * chunk_size_;
      for (int start = first + lane_index() % 8 * 4; own >= 0 && start < first + chunk_size_; start += 4 * kWarpSize) {
        float4 four[4];
#pragma unroll
        for (int i = 0; i < 4; ++i) four[i] = *reinterpret_cast<const float4*>(row_ + start + 32 * i);
        uint32_t kept = 0;
#pragma unroll
        for (int i = 0; i < 4; ++i)
          kept |= (within(four[i].x) | within(four[i].y) << 1 | within(four[i].z) << 2 | within(four[i].w) << 3)
                  << 4 * i;
        for (; kept != 0; kept &= kept - 1) {
          const int i = __ffs(kept) - 1, token = start + i / 4 * 32 + i % 4;
          visit(token, row_[token]);
        }
      }
    }
  }

  template <class Weight>
  SKERRY_DEVICE uint64_t sum(Weight weight) const {
    uint64_t own = 0;
    for_each([&](int, float logit) { own += weight(logit); });
    return block_reduce(own, uint64_t{0}, Sum{});
  }

 private:
  const float* row_;
  int chunk_size_;
  bool listed_ = false;
  int token_ = 0;
  float logit_, floor_ = -INFINITY;
};

struct Ranked {
  float logits[kMaxRanked];
  uint64_t weights[kMaxRanked];
  int count;

  // The largest of these at and above which the weights reach `target`, or -infinity. Four threads take each.
  SKERRY_DEVICE float threshold(int size, uint64_t target) const {
    __syncthreads();
    const int own = threadIdx.x / 4;
    uint64_t held = 0;
#pragma unroll 4
    for (int i = threadIdx.x % 4; i < size && own < size; i += 4) held += logits[i] >= logits[own] ? weights[i] : 0;
    held = warp_reduce<4>(held, Sum{});
    return block_reduce(own < size && held >= target ? logits[own] : -INFINITY, -INFINITY, Max{});
  }
};

// Keeps the largest candidates, as few as reach `target` in weight. It bisects until few are in doubt, and ranks those.
template <class Weight>
SKERRY_DEVICE void keep_top(Candidates& candidates, float top, Weight weight, uint64_t target, Ranked& ranked) {
  uint64_t above = 0;  // the weight of the logits above `ceiling`, which is short of the target
  int in_doubt = candidates.sum([](float) { return 1; });
  for (float ceiling = top, reach = 1; candidates.floor() < ceiling; reach *= 2) {
    if (in_doubt <= kMaxRanked) {
      if (threadIdx.x == 0) ranked.count = 0;
      __syncthreads();
      const auto enter = [&](int, float logit) {
        const int at = atomicAdd(&ranked.count, 1);
        ranked.logits[at] = logit, ranked.weights[at] = weight(logit);
      };
      candidates.for_each(enter, candidates.floor(), ceiling);
      return candidates.raise_floor(ranked.threshold(in_doubt, target - above));
    }
    // The floor may be very far below, so the first guesses step down from the top.
    const uint32_t low = ordered(candidates.floor()), high = ordered(ceiling);
    const float guess = fmaxf(top - reach, candidates.floor() / 2 + ceiling / 2);
    const uint32_t key = ordered(guess) > low && ordered(guess) <= high ? ordered(guess) : low + (high - low + 1) / 2;
    const float middle = unordered(key) == 0 && candidates.floor() == 0 ? ceiling : unordered(key);
    uint64_t held = 0, count = 0;
    candidates.for_each([&](int, float logit) { held += weight(logit), ++count; }, middle, ceiling);
    held = above + block_reduce(held, uint64_t{0}, Sum{});
    count = block_reduce(count, uint64_t{0}, Sum{});
    if (held >= target) {
      candidates.raise_floor(middle);
      in_doubt = count;
    } else {
      above = held, in_doubt -= count, ceiling = nextafterf(middle, -INFINITY);
    }
  }
}

SKERRY_DEVICE int draw(Candidates candidates, int vocabulary, portable::SamplingRow row) {
  __shared__ Ranked ranked;
  const float top = block_reduce(candidates.largest(), -INFINITY, Max{});
  if (top == -INFINITY) return 0;

  const bool greedy = row.temperature <= 0 || top == INFINITY;
  const float likely_enough = greedy ? top : top + fminf(logf(row.min_p), 0);
  const bool limited = !greedy && row.top_k > 0 && row.top_k < vocabulary;
  float floor = greedy || row.top_p >= 1 ? likely_enough : -INFINITY;
  if (limited && row.top_k <= kGroups) {
    // The k-th largest of any groups' maxima is a close bound.
    const float of_group = warp_reduce<kGroupLanes>(candidates.largest(), Max{});
    ranked.logits[threadIdx.x / kGroupLanes] = of_group, ranked.weights[threadIdx.x / kGroupLanes] = 1;
    floor = fmaxf(floor, ranked.threshold(kGroups, row.top_k));
  }
  // Where a grammar leaves fewer tokens than top_k, the search would otherwise go down to all those that it has banned.
  candidates.raise_floor(fmaxf(floor, -FLT_MAX));
  if (limited) keep_top(candidates, top, [](float) { return uint64_t{1}; }, row.top_k, ranked);
  if (!greedy && row.top_p < 1) {
    const auto mass = [&](float logit) { return static_cast<uint64_t>(expf(logit - top) * 0x1p40f); };
    const auto target = static_cast<uint64_t>(ceil(static_cast<double>(candidates.sum(mass)) * row.top_p));
    candidates.raise_floor(likely_enough);
    keep_top(candidates, top, mass, max(target, uint64_t{1}), ranked);
  }

  uint64_t best = 0;
  candidates.for_each([&](int token, float logit) {
    const float score = greedy ? 0.0f : portable::race_score(row, token, logit - top);
    best = max(best, uint64_t{ordered(score)} << 32 | ~static_cast<uint32_t>(token));
  });
  return ~static_cast<uint32_t>(block_reduce(best, uint64_t{0}, Max{}));
}

__global__ __launch_bounds__(kThreads) void sample(Sample p) {
  follow_previous_kernel();
  const int token = draw(Candidates(p), p.vocabulary, p.options[blockIdx.x]);
  if (threadIdx.x == 0) p.out[blockIdx.x] = token;
}

}  // namespace

void lower(const SampleStep& step, Lowering& lowering) {
  const int32_t rows = step.logits.shape[0], vocabulary = step.logits.shape[1];
  const int32_t chunk_size = round_up(divide_up(vocabulary, kChunks), 4 * kWarpSize);
  const Sample p{lowering.address<float>(step.logits),
                 lowering.workspace<float>(size_t{1} * rows * kChunks * chunk_size),
                 lowering.workspace<float>(size_t{1} * rows * kChunks),
                 lowering.address<portable::SamplingRow>(step.options),
                 lowering.address<portable::LogitAdjustment>(step.adjustments),
                 lowering.address<int32_t>(step.out),
                 vocabulary,
                 chunk_size,
                 static_cast<int32_t>(step.adjustments.shape[1])};
  lowering.launch(adjust, {dim3(rows, kChunks / kChunkWarps), kChunkWarps * kWarpSize}, p);
  lowering.launch(sample, {dim3(rows), kThreads}, p);
}

}  // namespace skerry::cuda
