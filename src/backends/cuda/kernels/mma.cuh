// Tensor-core products of f16 or bf16 operands into f32 sums.
//
// In a fragment, lane 4g + t holds of A (16 x 16) the pairs at (g, 2t), (g + 8, 2t), (g, 2t + 8) and (g + 8, 2t + 8);
// of B (16 x 8) the pairs at rows 2t and 2t + 8 of column g; and of the sums (16 x 8) the pairs at (g, 2t) and
// (g + 8, 2t).
#pragma once

#include <cuda_bf16.h>

#include "backends/cuda/kernels/ptx.cuh"

namespace skerry::cuda {

#if defined(__CUDA_ARCH_FEAT_SM90_ALL)
constexpr bool kHasWarpgroupMma = true;
#else
constexpr bool kHasWarpgroupMma = false;
#endif

constexpr int kWarpgroupSize = 4 * kWarpSize;

template <class Element>
struct OperandTypes {
  static constexpr char kName[] = "f16.f16";
};

template <>
struct OperandTypes<nv_bfloat16> {
  static constexpr char kName[] = "bf16.bf16";
};

template <class Element = half>
SKERRY_DEVICE void mma(float4& sums, uint4 a, uint32_t b0, uint32_t b1) {
  asm("mma.sync.aligned.m16n8k16.row.col.f32.%10.f32 {%0,%1,%2,%3}, {%4,%5,%6,%7}, {%8,%9}, {%0,%1,%2,%3};"
      : "+f"(sums.x), "+f"(sums.y), "+f"(sums.z), "+f"(sums.w)
      : "r"(a.x), "r"(a.y), "r"(a.z), "r"(a.w), "r"(b0), "r"(b1), "C"(OperandTypes<Element>::kName));
}

// Unsigned bytes by signed ones. A word has four columns of A, or four rows of B, where it would have two halves.
SKERRY_DEVICE void mma(int4& sums, uint4 a, uint32_t b0, uint32_t b1) {
  asm("mma.sync.aligned.m16n8k32.row.col.s32.u8.s8.s32 {%0,%1,%2,%3}, {%4,%5,%6,%7}, {%8,%9}, {%0,%1,%2,%3};"
      : "+r"(sums.x), "+r"(sums.y), "+r"(sums.z), "+r"(sums.w)
      : "r"(a.x), "r"(a.y), "r"(a.z), "r"(a.w), "r"(b0), "r"(b1));
}

// The tensor cores read a matrix of halves in atoms of 8 rows by 64 columns, each 1024-byte aligned. An atom's
// 16-byte chunks are swizzled, so that the eight rows of one chunk fill all banks of shared memory.
constexpr int kAtomBytes = 1024, kAtomColumns = 64;

struct Atoms {
  int across, down;  // bytes to the next atom

  constexpr int offset(uint32_t row, uint32_t chunk) const {
    return chunk / 8 * across + row / 8 * down + row % 8 * 128 + ((chunk ^ row) & 7) * 16;
  }

  // Any multiple of 64 columns is contiguous, or any multiple of 8 rows.
  static constexpr Atoms by_columns(int rows) { return {rows / 8 * kAtomBytes, kAtomBytes}; }
  static constexpr Atoms by_rows(int columns) { return {kAtomBytes, columns / kAtomColumns * kAtomBytes}; }
};

// Four 8 x 8 matrices, whose rows the lanes point at in turn.
template <bool kTransposed>
SKERRY_DEVICE uint4 load_matrices(uint32_t address) {
  uint4 r;
  if constexpr (kTransposed) {
    asm volatile("ldmatrix.sync.aligned.m8n8.x4.trans.shared.b16 {%0,%1,%2,%3}, [%4];"
                 : "=r"(r.x), "=r"(r.y), "=r"(r.z), "=r"(r.w)
                 : "r"(address));
  } else {
    asm volatile("ldmatrix.sync.aligned.m8n8.x4.shared.b16 {%0,%1,%2,%3}, [%4];"
                 : "=r"(r.x), "=r"(r.y), "=r"(r.z), "=r"(r.w)
                 : "r"(address));
  }
  return r;
}

// One such matrix, whose rows the first eight lanes point at.
template <bool kTransposed>
SKERRY_DEVICE uint32_t load_matrix(uint32_t address) {
  uint32_t r;
  if constexpr (kTransposed) {
    asm volatile("ldmatrix.sync.aligned.m8n8.x1.trans.shared.b16 {%0}, [%1];" : "=r"(r) : "r"(address));
  } else {
    asm volatile("ldmatrix.sync.aligned.m8n8.x1.shared.b16 {%0}, [%1];" : "=r"(r) : "r"(address));
  }
  return r;
}

namespace detail {

#define SKERRY_TILE(i) "+f"(sums[i].x), "+f"(sums[i].y), "+f"(sums[i].z), "+f"(sums[i].w)
#define SKERRY_TILES_2(i) SKERRY_TILE(i), SKERRY_TILE((i) + 1)
#define SKERRY_INPUTS \
  "r"(a.x), "r"(a.y), "r"(a.z), "r"(a.w), "l"(b), "r"(1), "n"(kTransposed ? 1 : 0), "C"(OperandTypes<Element>::kName)

template <class Element, bool kTransposed, int kGroups>
SKERRY_DEVICE void warpgroup_mma(float4* sums, uint4 a, uint64_t b) {
  if constexpr (kGroups == 2) {
    asm volatile(
        "{.reg .pred p; setp.ne.u32 p, %13, 0; wgmma.mma_async.sync.aligned.m64n16k16.f32.%15 "
        "{"
        "%0,%1,%2,%3,%4,%5,%6,%7"
        "}, {%8,%9,%10,%11}, %12, p, 1, 1, %14;}"
        : SKERRY_TILES_2(0)
        : SKERRY_INPUTS);
  } else if constexpr (kGroups == 4) {
    asm volatile(
        "{.reg .pred p; setp.ne.u32 p, %21, 0; wgmma.mma_async.sync.aligned.m64n32k16.f32.%23 "
        "{"
        "%0,%1,%2,%3,%4,%5,%6,%7,%8,%9,%10,%11,%12,%13,%14,%15"
        "}, {%16,%17,%18,%19}, %20, p, 1, 1, %22;}"
        : SKERRY_TILES_2(0), SKERRY_TILES_2(2)
        : SKERRY_INPUTS);
  } else if constexpr (kGroups == 6) {
    asm volatile(
        "{.reg .pred p; setp.ne.u32 p, %29, 0; wgmma.mma_async.sync.aligned.m64n48k16.f32.%31 "
        "{"
        "%0,%1,%2,%3,%4,%5,%6,%7,%8,%9,%10,%11,%12,%13,%14,%15,%16,%17,%18,%19,%20,%21,%22,%23"
        "}, {%24,%25,%26,%27}, %28, p, 1, 1, %30;}"
        : SKERRY_TILES_2(0), SKERRY_TILES_2(2), SKERRY_TILES_2(4)
        : SKERRY_INPUTS);
  } else if constexpr (kGroups == 8) {
    asm volatile(
        "{.reg .pred p; setp.ne.u32 p, %37, 0; wgmma.mma_async.sync.aligned.m64n64k16.f32.%39 "
        "{"
        "%0,%1,%2,%3,%4,%5,%6,%7,%8,%9,%10,%11,%12,%13,%14,%15,%16,%17,%18,%19,%20,%21,%22,%23,%24,%25,%26,%2"
        "7,%28,%29,%30,%31"
        "}, {%32,%33,%34,%35}, %36, p, 1, 1, %38;}"
        : SKERRY_TILES_2(0), SKERRY_TILES_2(2), SKERRY_TILES_2(4), SKERRY_TILES_2(6)
        : SKERRY_INPUTS);
  } else if constexpr (kGroups == 10) {
    asm volatile(
        "{.reg .pred p; setp.ne.u32 p, %45, 0; wgmma.mma_async.sync.aligned.m64n80k16.f32.%47 "
        "{"
        "%0,%1,%2,%3,%4,%5,%6,%7,%8,%9,%10,%11,%12,%13,%14,%15,%16,%17,%18,%19,%20,%21,%22,%23,%24,%25,%26,%27,"
        "%28,%29,%30,%31,%32,%33,%34,%35,%36,%37,%38,%39"
        "}, {%40,%41,%42,%43}, %44, p, 1, 1, %46;}"
        : SKERRY_TILES_2(0), SKERRY_TILES_2(2), SKERRY_TILES_2(4), SKERRY_TILES_2(6), SKERRY_TILES_2(8)
        : SKERRY_INPUTS);
  } else if constexpr (kGroups == 12) {
    asm volatile(
        "{.reg .pred p; setp.ne.u32 p, %53, 0; wgmma.mma_async.sync.aligned.m64n96k16.f32.%55 "
        "{"
        "%0,%1,%2,%3,%4,%5,%6,%7,%8,%9,%10,%11,%12,%13,%14,%15,%16,%17,%18,%19,%20,%21,%22,%23,%24,%25,%26,"
        "%27,%28,%29,%30,%31,%32,%33,%34,%35,%36,%37,%38,%39,%40,%41,%42,%43,%44,%45,%46,%47"
        "}, {%48,%49,%50,%51}, %52, p, 1, 1, %54;}"
        : SKERRY_TILES_2(0), SKERRY_TILES_2(2), SKERRY_TILES_2(4), SKERRY_TILES_2(6), SKERRY_TILES_2(8),
          SKERRY_TILES_2(10)
        : SKERRY_INPUTS);
  } else if constexpr (kGroups == 16) {
    asm volatile(
        "{.reg .pred p; setp.ne.u32 p, %69, 0; wgmma.mma_async.sync.aligned.m64n128k16.f32.%71 "
        "{"
        "%0,%1,%2,%3,%4,%5,%6,%7,%8,%9,%10,%11,%12,%13,%14,%15,%16,%17,%18,%19,%20,%21,%22,%23,%24,%25,%26,%2"
        "7,%28,%29,%30,%31,%32,%33,%34,%35,%36,%37,%38,%39,%40,%41,%42,%43,%44,%45,%46,%47,%48,%49,%50,%51,%5"
        "2,%53,%54,%55,%56,%57,%58,%59,%60,%61,%62,%63"
        "}, {%64,%65,%66,%67}, %68, p, 1, 1, %70;}"
        : SKERRY_TILES_2(0), SKERRY_TILES_2(2), SKERRY_TILES_2(4), SKERRY_TILES_2(6), SKERRY_TILES_2(8),
          SKERRY_TILES_2(10), SKERRY_TILES_2(12), SKERRY_TILES_2(14)
        : SKERRY_INPUTS);
  } else {
    static_assert(kGroups == 2, "no instruction of this width");
  }
}

#undef SKERRY_TILE
#undef SKERRY_TILES_2
#undef SKERRY_INPUTS

SKERRY_DEVICE uint64_t descriptor(uint32_t matrix, Atoms atoms, uint32_t offset) {
  constexpr uint64_t kSwizzle128 = 1;
  const uint32_t low = ((matrix & 0x3ffff) >> 4) + (offset >> 4 | atoms.across >> 4 << 16);
  return low | static_cast<uint64_t>(atoms.down >> 4) << 32 | kSwizzle128 << 62;
}

}  // namespace detail

// The four warps of a warpgroup make these calls together: start_products, any products, commit_products, and
// wait_for_products before they read the sums or let B be overwritten.
SKERRY_DEVICE void start_products() {
  if constexpr (kHasWarpgroupMma) asm volatile("wgmma.fence.sync.aligned;" ::: "memory");
}

SKERRY_DEVICE void commit_products() {
  if constexpr (kHasWarpgroupMma) asm volatile("wgmma.commit_group.sync.aligned;" ::: "memory");
}

template <int kStillPending>
SKERRY_DEVICE void wait_for_products() {
  if constexpr (kHasWarpgroupMma) asm volatile("wgmma.wait_group.sync.aligned %0;" ::"n"(kStillPending) : "memory");
}

// Keeps the compiler from moving work on these registers across the calls above.
SKERRY_DEVICE void pin(uint4& a) {
  if constexpr (kHasWarpgroupMma) asm volatile("" : "+r"(a.x), "+r"(a.y), "+r"(a.z), "+r"(a.w)::"memory");
}

SKERRY_DEVICE void pin(float4& s) {
  if constexpr (kHasWarpgroupMma) asm volatile("" : "+f"(s.x), "+f"(s.y), "+f"(s.z), "+f"(s.w)::"memory");
}

template <class T, int kCount>
SKERRY_DEVICE void pin(T (&values)[kCount]) {
#pragma unroll
  for (T& value : values) pin(value);
}

// sums[i] += a[i] * B^T, where B is columns [16 * step, 16 * step + 16) of the matrix at `b`.
template <class Element = half, int kTiles, int kGroups>
SKERRY_DEVICE void multiply_by_rows(float4 (&sums)[kTiles][kGroups], const uint4 (&a)[kTiles], uint32_t b, Atoms atoms,
                                    int step) {
  if constexpr (kHasWarpgroupMma) {
    const uint64_t operand = detail::descriptor(b, atoms, atoms.offset(0, 2 * step));
#pragma unroll
    for (int i = 0; i < kTiles; ++i) detail::warpgroup_mma<Element, false, kGroups>(sums[i], a[i], operand);
  } else {
    const int lane = lane_index();
    const uint32_t own = b + atoms.offset(lane / 16 * 8 + lane % 8, 2 * step + lane / 8 % 2);
    // Each load is made a turn early, since few warps are there to hide it.
    uint4 next = load_matrices<false>(own);
#pragma unroll
    for (int n = 0; n < kGroups; n += 2) {
      const uint4 rows = next;
      if (n + 2 < kGroups) next = load_matrices<false>(own + (n + 2) * atoms.down);
#pragma unroll
      for (int i = 0; i < kTiles; ++i) {
        mma<Element>(sums[i][n], a[i], rows.x, rows.y);
        mma<Element>(sums[i][n + 1], a[i], rows.z, rows.w);
      }
    }
  }
}

// sums += a * B, where B is rows [16 * step, 16 * step + 16) of the matrix at `b`.
template <class Element = half, int kGroups>
SKERRY_DEVICE void multiply_by_columns(float4 (&sums)[kGroups], uint4 a, uint32_t b, Atoms atoms, int step) {
  if constexpr (kHasWarpgroupMma) {
    constexpr int kWidth = kGroups < 16 ? kGroups : 16;
#pragma unroll
    for (int n = 0; n < kGroups; n += kWidth) {
      detail::warpgroup_mma<Element, true, kWidth>(sums + n, a,
                                                   detail::descriptor(b, atoms, atoms.offset(16 * step, n)));
    }
  } else {
    const int lane = lane_index();
#pragma unroll
    for (int n = 0; n < kGroups; n += 2) {
      const uint4 columns = load_matrices<true>(b + 2 * step * atoms.down + atoms.offset(lane % 16, n + lane / 16));
      mma<Element>(sums[n], a, columns.x, columns.y);
      mma<Element>(sums[n + 1], a, columns.z, columns.w);
    }
  }
}

}  // namespace skerry::cuda
