// All inline PTX but the matrix instructions. Where sm_90 has a better way, the sm_80 way stands beside it.
#pragma once

#include <cuda_fp16.h>

#include <cstdint>

// The host cannot tell sm_90 code from sm_90a code, and shapes its launches for the latter.
#if __CUDA_ARCH__ == 900 && !defined(__CUDA_ARCH_FEAT_SM90_ALL)
#error "Build for Hopper as 90a-real in CMAKE_CUDA_ARCHITECTURES, not as 90"
#endif

#define SKERRY_DEVICE __device__ __forceinline__

namespace skerry::cuda {

constexpr int kWarpSize = 32;
constexpr uint32_t kAllLanes = 0xffffffff;

#if __CUDA_ARCH__ >= 900
constexpr bool kHasBulkCopy = true;
#else
constexpr bool kHasBulkCopy = false;
#endif

extern __shared__ __align__(1024) unsigned char dynamic_shared[];

SKERRY_DEVICE int lane_index() { return static_cast<int>(threadIdx.x % kWarpSize); }

// For the branch of one weight format. What follows from it stays in that branch; otherwise the compiler works out
// every format's addresses ahead of the loop that holds them all, and runs out of registers.
SKERRY_DEVICE uint32_t thread_index_here() {
  uint32_t index;
  asm volatile("mov.u32 %0, %%tid.x;" : "=r"(index));
  return index;
}

// Tells the compiler that a value is the same across the warp, so that it can live in a uniform register.
SKERRY_DEVICE uint32_t uniform(uint32_t value) { return __shfl_sync(kAllLanes, value, 0); }

SKERRY_DEVICE int warp_index() { return static_cast<int>(uniform(threadIdx.x / kWarpSize)); }

SKERRY_DEVICE uint32_t shared_address(const void* pointer) { return __cvta_generic_to_shared(pointer); }

// A kernel may start while the one before it is still running, and a thread must call this before it touches what that
// one does. Pointers to such data must not be __restrict__, which lets loads pass the wait.
SKERRY_DEVICE void follow_previous_kernel() {
#if __CUDA_ARCH__ >= 900
  asm volatile("griddepcontrol.launch_dependents;");
  asm volatile("griddepcontrol.wait;" ::: "memory");
#endif
}

// The same, but the next kernel starts only afterwards, and so may at once read what the previous one wrote.
SKERRY_DEVICE void outlast_previous_kernel() {
#if __CUDA_ARCH__ >= 900
  asm volatile("griddepcontrol.wait;" ::: "memory");
  asm volatile("griddepcontrol.launch_dependents;");
#endif
}

// True in one lane of a converged warp. Unlike a test of the lane, it lets a bulk copy take uniform registers.
SKERRY_DEVICE bool elected() {
#if __CUDA_ARCH__ >= 900
  uint32_t chosen;
  asm volatile("{.reg .pred p; elect.sync _|p, 0xffffffff; selp.u32 %0, 1, 0, p;}" : "=r"(chosen));
  return chosen != 0;
#else
  return lane_index() == 0;
#endif
}

SKERRY_DEVICE void sync_cluster() {
#if __CUDA_ARCH__ >= 900
  asm volatile("barrier.cluster.arrive; barrier.cluster.wait;" ::: "memory");
#endif
}

SKERRY_DEVICE void sync_at(uint32_t barrier, uint32_t threads) {
  asm volatile("bar.sync %0, %1;" ::"r"(barrier), "r"(threads) : "memory");
}

SKERRY_DEVICE void sync_warpgroup() { sync_at(2 + threadIdx.x / 128, 128); }

// A barrier for the block's first kThreads threads.
template <int kThreads>
SKERRY_DEVICE void sync_first() {
  asm volatile("bar.sync 1, %0;" ::"n"(kThreads) : "memory");
}

// Orders a thread's own use of shared memory against the copy engine and the warpgroup matrix unit.
SKERRY_DEVICE void fence_async_shared() {
#if __CUDA_ARCH__ >= 900
  asm volatile("fence.proxy.async.shared::cta;" ::: "memory");
#endif
}

// Orders what a thread has acquired of global memory before its bulk copies.
SKERRY_DEVICE void fence_async_global() {
#if __CUDA_ARCH__ >= 900
  asm volatile("fence.proxy.async.global;" ::: "memory");
#endif
}

SKERRY_DEVICE void add_release(uint32_t* counter) {
  asm volatile("red.release.gpu.global.add.u32 [%0], 1;" ::"l"(counter) : "memory");
}

// Loads and stores that other blocks may make at the same time. Each word is whole, and they order nothing else.
SKERRY_DEVICE float load_relaxed(const float* global) {
  float value;
  asm volatile("ld.relaxed.gpu.global.f32 %0, [%1];" : "=f"(value) : "l"(global));
  return value;
}

SKERRY_DEVICE float4 load_relaxed(const float4* global) {
  float4 v;
  asm volatile("ld.relaxed.gpu.global.v4.f32 {%0,%1,%2,%3}, [%4];"
               : "=f"(v.x), "=f"(v.y), "=f"(v.z), "=f"(v.w)
               : "l"(global));
  return v;
}

SKERRY_DEVICE void load_relaxed_if(bool wanted, const float4* global, float4& v) {
  asm volatile("{.reg .pred p; setp.ne.u32 p, %5, 0; @p ld.relaxed.gpu.global.v4.f32 {%0,%1,%2,%3}, [%4];}"
               : "+f"(v.x), "+f"(v.y), "+f"(v.z), "+f"(v.w)
               : "l"(global), "r"(static_cast<uint32_t>(wanted)));
}

SKERRY_DEVICE void store_relaxed(float4* global, float4 v) {
  asm volatile("st.relaxed.gpu.global.v4.f32 [%0], {%1,%2,%3,%4};" ::"l"(global), "f"(v.x), "f"(v.y), "f"(v.z),
               "f"(v.w));
}

SKERRY_DEVICE void store_relaxed(float* global, float value) {
  asm volatile("st.relaxed.gpu.global.f32 [%0], %1;" ::"l"(global), "f"(value));
}

// The loads do not acquire, since each that does empties the multiprocessor's L1.
SKERRY_DEVICE void wait_until_at_least(const uint32_t* counter, uint32_t target) {
  uint32_t seen;
  do {
    asm volatile("ld.relaxed.gpu.global.u32 %0, [%1];" : "=r"(seen) : "l"(counter) : "memory");
  } while (seen < target);
  asm volatile("fence.acquire.gpu;" ::: "memory");
}

// Each of the `count` threads that have waited at a counter calls this, and the last clears it.
SKERRY_DEVICE void leave_counter(uint32_t* counter, uint32_t count) {
  if (atomicAdd(counter, 1) == 2 * count - 1) *counter = 0;
}

SKERRY_DEVICE void prefetch_to_l1(const void* global) { asm volatile("prefetch.global.L1 [%0];" ::"l"(global)); }
SKERRY_DEVICE void prefetch_to_l2(const void* global) { asm volatile("prefetch.global.L2 [%0];" ::"l"(global)); }

// Data that is read once should leave L2 first, and so keep activations and code there.
SKERRY_DEVICE uint64_t l2_policy(bool read_once) {
  uint64_t first, normal;
  asm("createpolicy.fractional.L2::evict_first.b64 %0, 1.0;" : "=l"(first));
  asm("createpolicy.fractional.L2::evict_normal.b64 %0, 1.0;" : "=l"(normal));
  return read_once ? first : normal;
}

SKERRY_DEVICE void store_with(uint64_t policy, float* global, float2 v) {
  asm volatile("st.global.L2::cache_hint.v2.f32 [%0], {%1,%2}, %3;" ::"l"(global), "f"(v.x), "f"(v.y), "l"(policy));
}

// Does nothing before sm_90.
SKERRY_DEVICE void prefetch_bulk_to_l2([[maybe_unused]] const void* global, [[maybe_unused]] uint32_t bytes,
                                       [[maybe_unused]] uint64_t policy) {
#if __CUDA_ARCH__ >= 900
  asm volatile("cp.async.bulk.prefetch.L2.global.L2::cache_hint [%0], %1, %2;" ::"l"(global), "r"(bytes), "l"(policy));
#endif
}

SKERRY_DEVICE float fast_reciprocal(float x) {
  asm("rcp.approx.ftz.f32 %0, %0;" : "+f"(x));
  return x;
}

SKERRY_DEVICE uint64_t nanoseconds() {
  uint64_t time;
  asm volatile("mov.u64 %0, %%globaltimer;" : "=l"(time));
  return time;
}

SKERRY_DEVICE float fast_exp2(float x) {
  asm("ex2.approx.ftz.f32 %0, %0;" : "+f"(x));
  return x;
}

// Byte i is the byte that nibble i, which is below 8, indexes. __byte_perm() would mask the nibbles once more.
SKERRY_DEVICE uint32_t permute_bytes(uint64_t bytes, uint32_t nibbles) {
  uint32_t chosen;
  asm("prmt.b32 %0, %1, %2, %3;"
      : "=r"(chosen)
      : "r"(static_cast<uint32_t>(bytes)), "r"(static_cast<uint32_t>(bytes >> 32)), "r"(nibbles));
  return chosen;
}

SKERRY_DEVICE uint32_t pack_halves(float low, float high) {
  return __builtin_bit_cast(uint32_t, __half2_raw(__floats2half2_rn(low, high)));
}

SKERRY_DEVICE half2 as_half2(uint32_t bits) { return __builtin_bit_cast(__half2_raw, bits); }
SKERRY_DEVICE uint32_t as_bits(half2 pair) { return __builtin_bit_cast(uint32_t, __half2_raw(pair)); }

// Leaves `value` as it is where `wanted` is false, and spends no shared-memory bandwidth on those lanes.
SKERRY_DEVICE void load_shared_if(bool wanted, uint32_t address, uint4& value) {
  asm volatile("{.reg .pred p; setp.ne.u32 p, %5, 0; @p ld.shared.v4.u32 {%0,%1,%2,%3}, [%4];}"
               : "+r"(value.x), "+r"(value.y), "+r"(value.z), "+r"(value.w)
               : "r"(address), "r"(static_cast<uint32_t>(wanted)));
}

// The kThreads threads that call this start a copy together, of a multiple of 16 bytes.
template <int kThreads>
SKERRY_DEVICE void copy_together(unsigned char* shared, const void* global, int bytes, int thread) {
#pragma unroll 4
  for (int i = thread * 16; i < bytes; i += kThreads * 16) {
    asm volatile("cp.async.cg.shared.global [%0], [%1], 16;" ::"r"(shared_address(shared + i)),
                 "l"(static_cast<const unsigned char*>(global) + i)
                 : "memory");
  }
}

SKERRY_DEVICE void wait_for_copies() { asm volatile("cp.async.wait_all;" ::: "memory"); }

// A thread must not end while its copies are under way.
SKERRY_DEVICE void finish_copies() {
  if constexpr (!kHasBulkCopy) wait_for_copies();
}

// A barrier in shared memory that threads and copies arrive at. Uses alternate in parity, starting with 0.
class Barrier {
 public:
  SKERRY_DEVICE void init(int arrivals) {
    asm volatile("mbarrier.init.shared.b64 [%0], %1;" ::"r"(shared_address(this)), "r"(arrivals) : "memory");
  }

  SKERRY_DEVICE void arrive_if(bool wanted) {
    asm volatile(
        "{.reg .pred p; .reg .b64 state; setp.ne.u32 p, %1, 0; @p mbarrier.arrive.shared.b64 state, [%0];}" ::"r"(
            shared_address(this)),
        "r"(static_cast<uint32_t>(wanted))
        : "memory");
  }

  // sm_90: arrives at this barrier's twin in another block of the cluster.
  SKERRY_DEVICE void arrive_in_block_if([[maybe_unused]] bool wanted, [[maybe_unused]] uint32_t block) {
#if __CUDA_ARCH__ >= 900
    asm volatile(
        "{.reg .pred p; .reg .b32 twin; setp.ne.u32 p, %1, 0; mapa.shared::cluster.u32 twin, %0, %2; "
        "@p mbarrier.arrive.shared::cluster.b64 _, [twin];}" ::"r"(shared_address(this)),
        "r"(static_cast<uint32_t>(wanted)), "r"(block)
        : "memory");
#endif
  }

  SKERRY_DEVICE bool passed(uint32_t parity) {
    uint32_t done;
    asm volatile("{.reg .pred p; mbarrier.test_wait.parity.shared.b64 p, [%1], %2; selp.u32 %0, 1, 0, p;}"
                 : "=r"(done)
                 : "r"(shared_address(this)), "r"(parity)
                 : "memory");
    return done != 0;
  }

  SKERRY_DEVICE void wait(uint32_t parity) {
#if __CUDA_ARCH__ >= 900
    asm volatile("{.reg .pred p; again: mbarrier.try_wait.parity.shared.b64 p, [%0], %1; @!p bra again;}" ::"r"(
                     shared_address(this)),
                 "r"(parity)
                 : "memory");
#else
    while (!passed(parity)) {
    }
#endif
  }

  // sm_90: one arrival, which also waits for `bytes` of bulk copies.
  SKERRY_DEVICE void arrive_expecting([[maybe_unused]] uint32_t bytes) {
#if __CUDA_ARCH__ >= 900
    asm volatile("mbarrier.arrive.expect_tx.shared.b64 _, [%0], %1;" ::"r"(shared_address(this)), "r"(bytes)
                 : "memory");
#endif
  }

  // sm_90.
  SKERRY_DEVICE void copy_bulk([[maybe_unused]] void* shared, [[maybe_unused]] const void* global,
                               [[maybe_unused]] uint32_t bytes, [[maybe_unused]] uint64_t policy) {
#if __CUDA_ARCH__ >= 900
    asm volatile(
        "cp.async.bulk.shared::cta.global.mbarrier::complete_tx::bytes.L2::cache_hint [%0], [%1], %2, [%3], %4;" ::"r"(
            shared_address(shared)),
        "l"(global), "r"(bytes), "r"(shared_address(this)), "l"(policy)
        : "memory");
#endif
  }

  // sm_90a: copies into both blocks of a cluster of two, and counts at this barrier in each.
  SKERRY_DEVICE void copy_bulk_to_both([[maybe_unused]] void* shared, [[maybe_unused]] const void* global,
                                       [[maybe_unused]] uint32_t bytes, [[maybe_unused]] uint64_t policy) {
#if defined(__CUDA_ARCH_FEAT_SM90_ALL)
    asm volatile(
        "cp.async.bulk.shared::cluster.global.mbarrier::complete_tx::bytes.multicast::cluster.L2::cache_hint "
        "[%0], [%1], %2, [%3], %4, %5;" ::"r"(shared_address(shared)),
        "l"(global), "r"(bytes), "r"(shared_address(this)), "h"(uint16_t{3}), "l"(policy)
        : "memory");
#endif
  }

  // sm_90a: copies a float or a uint4 to the same place in the other block of a cluster of two, and counts its bytes at
  // this barrier there.
  template <class Value>
  SKERRY_DEVICE void copy_to_twin([[maybe_unused]] const Value* shared) {
#if defined(__CUDA_ARCH_FEAT_SM90_ALL)
    uint32_t barrier;
    asm("mapa.shared::cluster.u32 %0, %1, %2;" : "=r"(barrier) : "r"(shared_address(this)), "r"(~blockIdx.x & 1));
    const uint32_t to = barrier + (shared_address(shared) - shared_address(this));
    const Value v = *shared;
    if constexpr (sizeof v == sizeof(float)) {
      asm volatile("st.async.shared::cluster.mbarrier::complete_tx::bytes.f32 [%0], %2, [%1];" ::"r"(to), "r"(barrier),
                   "f"(v));
    } else {
      asm volatile("st.async.shared::cluster.mbarrier::complete_tx::bytes.v4.b32 [%0], {%2,%3,%4,%5}, [%1];" ::"r"(to),
                   "r"(barrier), "r"(v.x), "r"(v.y), "r"(v.z), "r"(v.w));
    }
#endif
  }

  // One arrival, once this thread's copy_together calls have landed.
  SKERRY_DEVICE void arrive_after_copies() {
    asm volatile("cp.async.mbarrier.arrive.noinc.shared.b64 [%0];" ::"r"(shared_address(this)) : "memory");
  }

 private:
  uint64_t state_;
};

// Moves registers between the warpgroups of a block, where the card can.
template <int kRegisters, bool kMore>
SKERRY_DEVICE void set_register_limit() {
#if defined(__CUDA_ARCH_FEAT_SM90_ALL)
  if constexpr (kMore) {
    asm volatile("setmaxnreg.inc.sync.aligned.u32 %0;" ::"n"(kRegisters));
  } else {
    asm volatile("setmaxnreg.dec.sync.aligned.u32 %0;" ::"n"(kRegisters));
  }
#endif
}

}  // namespace skerry::cuda
