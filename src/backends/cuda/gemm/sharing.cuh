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
  SKERRY_DEVICE SharedPatch(const Gemm& p, int index, const Patch& patch)
      : p_(p),
        patch_(index),
        first_(p.block_of_shared_span(index * p.operand.spans)),
        count_(p.block_of_shared_span((index + 1) * p.operand.spans - 1) - first_ + 1),
        groups_(min(kTokens, p.operand.input.tokens - patch.token_block * kTokens + 7) / 8) {}

  SKERRY_DEVICE bool by_group() const { return gathers_by_group(kTokens, count_); }

  SKERRY_DEVICE Groups own_groups() const {
    const int own = p_.block() - first_;
    return {own * groups_ / count_, (own + 1) * groups_ / count_};
  }

  SKERRY_DEVICE void publish(const PatchSums<kTokens>& sums) const {
    float4* partials = partials_of(p_.block());
#pragma unroll
    for (int i = 0; i < kVectors; ++i) {
      // Arithmetic gives only the one NaN, which is not the tray's.
      if (i / kWarpTiles < groups_) store_relaxed(partials + i * kGemmThreads, sums[i % kWarpTiles][i / kWarpTiles]);
    }
    if (by_group()) return;
    sync_first<kGemmThreads>();
    if (threadIdx.x == 0) add_release(counter());
  }

  // Both ways add in the order of the sharers.
  SKERRY_DEVICE void gather_group(int group, PatchSums<8>& total) const {
#pragma unroll 1
    for (int done = 0; done < count_; done += kGatheredAtOnce) {
      constexpr int kLoads = kGatheredAtOnce * kWarpTiles;
      const float4* first = partials_of(first_ + done) + group * kWarpTiles * kGemmThreads;
      float4 loaded[kLoads] = {};
      // Only what has not come is read again: all of it would hold up the stores that it waits for.
      for (uint32_t missing = (1 << min(count_ - done, kGatheredAtOnce)) - 1; missing != 0;) {
#pragma unroll
        for (int i = 0; i < kLoads; ++i)
          load_relaxed_if(missing >> (i / kWarpTiles) & 1, first + offset_of(i / kWarpTiles, i % kWarpTiles),
                          loaded[i]);
        missing = 0;
#pragma unroll
        for (int i = 0; i < kLoads; ++i) missing |= is_vacant(loaded[i]) ? 1 << (i / kWarpTiles) : 0;
      }
#pragma unroll
      for (int i = 0; i < kLoads; ++i) total[i % kWarpTiles][0] = total[i % kWarpTiles][0] + loaded[i];
    }
  }

  SKERRY_DEVICE void vacate_group(int group) const {
    const float vacant = __uint_as_float(Context::kVacant);
    float4* first = partials_of(first_) + group * kWarpTiles * kGemmThreads;
#pragma unroll 2
    for (int block = 0; block < count_; ++block) {
#pragma unroll
      for (int tile = 0; tile < kWarpTiles; ++tile)
        store_relaxed(first + offset_of(block, tile), {vacant, vacant, vacant, vacant});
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
    if (threadIdx.x == 0) leave_counter(counter(), count_);
  }

 private:
  static constexpr int kVectors = kWarpTiles * kTokens / 8,
                       kGatheredAtOnce = gathered_at_once(kTokens, kHasWarpgroupMma);

  static SKERRY_DEVICE bool is_vacant(float4 v) {
    return max(max(__float_as_uint(v.x), __float_as_uint(v.y)), max(__float_as_uint(v.z), __float_as_uint(v.w))) ==
           Context::kVacant;
  }

  SKERRY_DEVICE uint32_t* counter() const { return p_.counters + p_.own(patch_); }

  // Block b's sums of patch i have slot b + i: the two only ever grow together.
  SKERRY_DEVICE float4* partials_of(int block) const {
    return (by_group() ? p_.tray : p_.partials) + p_.own(block + patch_) * (kVectors * kGemmThreads) + threadIdx.x;
  }

  SKERRY_DEVICE int offset_of(int blocks, int tile) const {
    return ((blocks << p_.twins) * kVectors + tile) * kGemmThreads;
  }

  const Gemm& p_;
  const int patch_, first_, count_;
  const int groups_;  // that have any tokens
};

}  // namespace skerry::cuda
