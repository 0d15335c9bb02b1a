// How the blocks that share a patch join their sums. What that costs is its trips to memory.
//
// Where there are many sharers and few tokens, a trip takes one group of tokens from several blocks. Those sums go
// through the context's tray, in which a reader sees by itself that they have come. Otherwise a trip takes several
// groups from one block, once a counter says so.
#pragma once

#include "backends/cuda/gemm/pipeline.cuh"

namespace skerry::cuda {

constexpr int kTrayTokens = 64;
static_assert(2 * kTrayTokens * kPatchTiles * kTileRows * sizeof(float) <= Context::kTrayBytesOfABlock);

// As many as there are registers for.
constexpr int gathered_at_once(int tokens, bool warpgroups) { return warpgroups || tokens <= 32 ? 8 : 4; }

constexpr bool gathers_by_group(int tokens, int sharers) {
  return tokens <= kTrayTokens && sharers * sharers >= tokens / 8;
}

// Which groups of eight tokens a block finishes.
struct Groups {
  int first, end;
  SKERRY_DEVICE bool has(int group) const { return group >= first && group < end; }
};

template <int kTokens>
class SharedPatch {
 public:
  SKERRY_DEVICE SharedPatch(const Gemm& p, int patch)
      : p_(p),
        patch_(patch),
        first_(p.block_of_shared_span(patch * p.operand.spans)),
        count_(p.block_of_shared_span((patch + 1) * p.operand.spans - 1) - first_ + 1) {}

  SKERRY_DEVICE void publish(const PatchSums<kTokens>& sums) const {
    float4* partials = partials_of(p_.block());
#pragma unroll
    for (int i = 0; i < kVectors; ++i) {
      // Arithmetic gives only the one NaN, which is not the tray's.
      store_relaxed(partials + i * kGemmThreads, sums[i % kWarpTiles][i / kWarpTiles]);
    }
    if (by_group()) return;
    sync_first<kGemmThreads>();
    if (threadIdx.x == 0) add_release(counter());
  }

  // Adds up this block's part, in the order of the sharers.
  SKERRY_DEVICE Groups gather(PatchSums<kTokens>& sums) const {
    const int own = p_.block() - first_;
    const Groups groups{own * (kTokens / 8) / count_, (own + 1) * (kTokens / 8) / count_};
    if (by_group()) {
#pragma unroll 1
      for (int group = groups.first; group < groups.end; ++group) gather_group(group, sums);
    } else {
      gather_blocks(groups, sums);
    }
    return groups;
  }

 private:
  static constexpr int kVectors = kWarpTiles * kTokens / 8,
                       kGatheredAtOnce = gathered_at_once(kTokens, kHasWarpgroupMma);

  SKERRY_DEVICE bool by_group() const { return gathers_by_group(kTokens, count_); }
  SKERRY_DEVICE uint32_t* counter() const { return p_.counters + p_.own(patch_); }

  // Block b's sums of patch i have slot b + i: the two only ever grow together.
  SKERRY_DEVICE float4* partials_of(int block) const {
    return (by_group() ? p_.tray : p_.partials) + p_.own(block + patch_) * (kVectors * kGemmThreads) + threadIdx.x;
  }

  SKERRY_DEVICE void gather_group(int group, PatchSums<kTokens>& sums) const {
    constexpr int kLoads = kGatheredAtOnce * kWarpTiles;
    const float vacant = __uint_as_float(Context::kVacant);
    float4 total[kWarpTiles] = {};
#pragma unroll 1
    for (int done = 0; done < count_; done += kGatheredAtOnce) {
      float4* first = partials_of(first_ + done) + group * kWarpTiles * kGemmThreads;
      const auto each = [&](auto visit) {
#pragma unroll
        for (int i = 0; i < kLoads; ++i) {
          const int block = i / kWarpTiles;
          if (done + block < count_) visit(i, first + ((block << p_.twins) * kVectors + i % kWarpTiles) * kGemmThreads);
        }
      };
      float4 loaded[kLoads] = {};
      for (uint32_t most = Context::kVacant; most == Context::kVacant;) {
        each([&](int i, const float4* place) { loaded[i] = load_relaxed(place); });
        most = 0;
#pragma unroll
        for (const float4& v : loaded)
          most = max(max(most, max(__float_as_uint(v.x), __float_as_uint(v.y))),
                     max(__float_as_uint(v.z), __float_as_uint(v.w)));
      }
      each([&](int, float4* place) { store_relaxed(place, {vacant, vacant, vacant, vacant}); });
#pragma unroll
      for (int i = 0; i < kLoads; ++i) total[i % kWarpTiles] = total[i % kWarpTiles] + loaded[i];
    }
#pragma unroll
    for (int i = 0; i < kVectors; ++i) {
      if (i / kWarpTiles == group) sums[i % kWarpTiles][i / kWarpTiles] = total[i % kWarpTiles];
    }
  }

  SKERRY_DEVICE void gather_blocks(Groups groups, PatchSums<kTokens>& sums) const {
    if (threadIdx.x == 0) wait_until_at_least(counter(), count_);
    sync_first<kGemmThreads>();
#pragma unroll 1
    for (int block = first_; block < first_ + count_; ++block) {
      const float4* partials = partials_of(block);
#pragma unroll
      for (int i = 0; i < kVectors; ++i) {
        float4& sum = sums[i % kWarpTiles][i / kWarpTiles];
        sum = sum + (groups.has(i / kWarpTiles) ? __ldcg(partials + i * kGemmThreads) : float4{});
      }
    }
    // Each block counts again as it leaves, and the last clears the counter.
    if (threadIdx.x == 0 && atomicAdd(counter(), 1) == 2 * count_ - 1) *counter() = 0;
  }

  const Gemm& p_;
  const int patch_, first_, count_;
};

}  // namespace skerry::cuda
