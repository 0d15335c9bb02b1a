// What a kernel that is compiled for the simulator calls in it. `site` tells apart the places where threads may meet.
#pragma once

extern "C" {

void skerry_sim_threadgroup_barrier(int site);

// Waits for the whole SIMD-group, and gives the 16 bytes that each of its 32 lanes brought, in the order of the lanes.
const thread void* skerry_sim_exchange(const thread void* sixteen_bytes, int site);

__attribute__((const)) int skerry_sim_lane();
__attribute__((const)) int skerry_sim_simdgroup();

// Fails the dispatch unless its threadgroups have this many SIMD-groups.
void skerry_sim_expect_simdgroups(int count);
}

namespace simulator {

// How lanes share a matrix or a cooperative tensor is unspecified (2.4, 2.22.3), so one of them holds it all and no
// lane waits. It is the first to run in half of the SIMD-groups and the last in the others. So a kernel goes wrong if
// it lacks a barrier on either side of a load or a store, or if its lanes disagree on the arguments.
__attribute__((const)) inline bool holds_matrices() { return skerry_sim_lane() == skerry_sim_simdgroup() % 2 * 31; }

template <class A, class B>
struct Same {
  static constant constexpr bool value = false;
};

template <class A>
struct Same<A, A> {
  static constant constexpr bool value = true;
};

template <class T, class... Listed>
constexpr bool is_one_of() {
  return (Same<T, Listed>::value || ...);
}

}  // namespace simulator
