// Sampling as portable/sampling.h defines it, with no sort: each filter is a threshold on the logits. A block takes a
// row. Weights are summed as integers, so the order in which threads meet them changes nothing.
#include "backends/cuda/kernels/reduce.cuh"
#include "backends/cuda/lowering.h"
#include "portable/sampling.h"

namespace skerry::cuda {
namespace {

constexpr int kThreads = 1024, kKept = 4, kMaxRanked = 256, kGroupLanes = 8, kGroups = kThreads / kGroupLanes;

struct Sample {
  float* logits;  // adjusted in place, and put back
  float* saved;
  const portable::SamplingRow* options;
  const portable::LogitAdjustment* adjustments;
  int32_t* out;
  int32_t vocabulary, adjustment_count;
};

// Integers in the order of their floats, with the two zeros as one.
SKERRY_DEVICE uint32_t ordered(float value) {
  const uint32_t bits = __float_as_uint(value + 0.0f);
  return bits >> 31 != 0 ? ~bits : bits | 0x80000000;
}

SKERRY_DEVICE float unordered(uint32_t key) { return __uint_as_float(key >> 31 != 0 ? key & 0x7fffffff : ~key); }

// A thread's logits that are at least a floor. Once they are few, it keeps them in registers.
class Candidates {
 public:
  SKERRY_DEVICE Candidates(const float* row, int size) : row_(row), size_(size) {
    scan([&](int, float logit) { largest_ = fmaxf(largest_, logit); });
  }

  SKERRY_DEVICE float largest() const { return largest_; }
  SKERRY_DEVICE float floor() const { return floor_; }

  SKERRY_DEVICE void raise_floor(float floor) {
    floor_ = fmaxf(floor_, floor);
    if (count_ <= kKept) return;
    count_ = 0;
    if (largest_ < floor_) return;
    scan([&](int token, float logit) {
      if (!(logit >= floor_)) return;
#pragma unroll
      for (int i = 0; i < kKept; ++i) {
        if (i == count_) tokens_[i] = token, logits_[i] = logit;
      }
      ++count_;
    });
  }

  template <class Visit>
  SKERRY_DEVICE void for_each(Visit visit) const {
    const auto if_kept = [&](int token, float logit) {
      if (logit >= floor_) visit(token, logit);
    };
    if (count_ > kKept) return scan(if_kept);
#pragma unroll
    for (int i = 0; i < kKept; ++i) {
      if (i < count_) if_kept(tokens_[i], logits_[i]);
    }
  }

  template <class Weight>
  SKERRY_DEVICE uint64_t sum(Weight weight) const {
    uint64_t own = 0;
    for_each([&](int, float logit) { own += weight(logit); });
    return block_reduce(own, uint64_t{0}, Sum{});
  }

 private:
  template <class Visit>
  SKERRY_DEVICE void scan(Visit visit) const {
    constexpr int kAtOnce = 6;
    const int skew = reinterpret_cast<uintptr_t>(row_) / sizeof(float) % 4;
    const int head = min(size_, (4 - skew) % 4), vectors = (size_ - head) / 4, tail = head + 4 * vectors;
    for (int first = threadIdx.x; first < vectors; first += kAtOnce * kThreads) {
      float4 loaded[kAtOnce];
#pragma unroll
      for (int i = 0; i < kAtOnce; ++i) {
        const int at = first + i * kThreads;
        loaded[i] =
            at < vectors ? __ldcg(reinterpret_cast<const float4*>(row_ + head) + at) : float4{NAN, NAN, NAN, NAN};
      }
#pragma unroll
      for (int i = 0; i < kAtOnce; ++i) {
        const int token = head + 4 * (first + i * kThreads);
        visit(token, loaded[i].x), visit(token + 1, loaded[i].y), visit(token + 2, loaded[i].z),
            visit(token + 3, loaded[i].w);
      }
    }
    const int edge = threadIdx.x < head ? threadIdx.x : tail + threadIdx.x - head;
    if (edge < size_) visit(edge, __ldcg(row_ + edge));
  }

  const float* row_;
  int size_;
  float largest_ = -INFINITY, floor_ = -INFINITY;
  int count_ = kKept + 1;
  int tokens_[kKept];
  float logits_[kKept];
};

struct Ranked {
  float logits[kMaxRanked];
  uint64_t weights[kMaxRanked];
  int count;

  // The largest of these at and above which the weights reach `target`, or -infinity.
  SKERRY_DEVICE float threshold(int size, uint64_t target) const {
    __syncthreads();
    uint64_t held = 0;
    for (int i = 0; i < size && threadIdx.x < size; ++i) held += logits[i] >= logits[threadIdx.x] ? weights[i] : 0;
    return block_reduce(threadIdx.x < size && held >= target ? logits[threadIdx.x] : -INFINITY, -INFINITY, Max{});
  }
};

// Keeps the largest candidates, as few as reach `target` in weight. It bisects until few are in doubt, and ranks those.
template <class Weight>
SKERRY_DEVICE void keep_top(Candidates& candidates, float top, Weight weight, uint64_t target, Ranked& ranked) {
  uint64_t above = 0;  // the weight of the logits above `ceiling`, which is short of the target
  for (float ceiling = top, reach = 1; candidates.floor() < ceiling; reach *= 2) {
    const int in_doubt = candidates.sum([&](float logit) { return logit <= ceiling ? 1 : 0; });
    if (in_doubt <= kMaxRanked) {
      if (threadIdx.x == 0) ranked.count = 0;
      __syncthreads();
      candidates.for_each([&](int, float logit) {
        if (logit > ceiling) return;
        const int at = atomicAdd(&ranked.count, 1);
        ranked.logits[at] = logit, ranked.weights[at] = weight(logit);
      });
      return candidates.raise_floor(ranked.threshold(in_doubt, target - above));
    }
    // The floor may be -infinity, so the first guesses step down from the top.
    const uint32_t low = ordered(candidates.floor()), high = ordered(ceiling);
    const float guess = fmaxf(top - reach, candidates.floor() / 2 + ceiling / 2);
    const uint32_t key = ordered(guess) > low && ordered(guess) <= high ? ordered(guess) : low + (high - low + 1) / 2;
    const float middle = unordered(key) == 0 && candidates.floor() == 0 ? ceiling : unordered(key);
    const uint64_t held = candidates.sum([&](float logit) { return logit >= middle ? weight(logit) : 0; });
    if (held >= target) {
      candidates.raise_floor(middle);
    } else {
      above = held, ceiling = nextafterf(middle, -INFINITY);
    }
  }
}

SKERRY_DEVICE int draw(const float* logits, int vocabulary, portable::SamplingRow row) {
  __shared__ Ranked ranked;
  Candidates candidates(logits, vocabulary);
  const float top = block_reduce(candidates.largest(), -INFINITY, Max{});
  if (top == -INFINITY) return 0;

  const bool greedy = row.temperature <= 0 || top == INFINITY;
  const float likely_enough = greedy ? top : top + fminf(logf(row.min_p), 0);
  if (greedy || row.top_p >= 1) candidates.raise_floor(likely_enough);
  if (!greedy && row.top_k > 0 && row.top_k < vocabulary) {
    // The k-th largest of the groups' maxima is a close bound, which spares most threads a second read.
    if (row.top_k <= kGroups) {
      const float of_group = warp_reduce<kGroupLanes>(candidates.largest(), Max{});
      ranked.logits[threadIdx.x / kGroupLanes] = of_group, ranked.weights[threadIdx.x / kGroupLanes] = 1;
      candidates.raise_floor(ranked.threshold(kGroups, row.top_k));
    }
    keep_top(candidates, top, [](float) { return uint64_t{1}; }, row.top_k, ranked);
  }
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
  float* logits = p.logits + static_cast<size_t>(blockIdx.x) * p.vocabulary;
  float* saved = p.saved + blockIdx.x * p.adjustment_count;
  const portable::LogitAdjustment* adjustments = p.adjustments + blockIdx.x * p.adjustment_count;
  const portable::SamplingRow row = p.options[blockIdx.x];

  __shared__ int count;
  if (threadIdx.x == 0) count = p.adjustment_count;
  __syncthreads();
  for (int i = threadIdx.x; i < p.adjustment_count; i += kThreads) {
    if (adjustments[i].token < 0) atomicMin(&count, i);
  }
  __syncthreads();
  for (int i = threadIdx.x; i < count; i += kThreads) {
    const int token = adjustments[i].token;
    if (token < p.vocabulary) logits[token] = adjustments[i].apply(saved[i] = logits[token]);
  }
  __syncthreads();

  const int token = draw(logits, p.vocabulary, row);
  if (threadIdx.x == 0) p.out[blockIdx.x] = token;
  for (int i = threadIdx.x; i < count; i += kThreads) {
    if (adjustments[i].token < p.vocabulary) logits[adjustments[i].token] = saved[i];
  }
}

}  // namespace

void lower(const SampleStep& step, Lowering& lowering) {
  const int64_t rows = step.logits.shape[0], adjustments = step.adjustments.shape[1];
  const Sample p{lowering.address<float>(step.logits),
                 lowering.workspace<float>(rows * adjustments),
                 lowering.address<portable::SamplingRow>(step.options),
                 lowering.address<portable::LogitAdjustment>(step.adjustments),
                 lowering.address<int32_t>(step.out),
                 static_cast<int32_t>(step.logits.shape[1]),
                 static_cast<int32_t>(adjustments)};
  lowering.launch(sample, {dim3(rows), kThreads}, p);
}

}  // namespace skerry::cuda
