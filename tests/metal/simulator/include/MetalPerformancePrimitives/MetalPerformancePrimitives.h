// The stand-in's matmul2d, as far as the kernels use it. See metal_stdlib.
#pragma once

#include <metal_tensor>

namespace simulator {

// [2.22.3.2] Each SIMD-group has kRows rows, all in one lane, so the other lanes' elements are not valid. Elements
// start as NaN, since nothing says that they are zeros.
template <class LeftElement, class RightElement, int kRows, int kColumns>
struct Destination {
  typedef LeftElement Left;
  typedef RightElement Right;

  Destination() {
    for (int i = 0; i < kRows * kColumns && holds_matrices(); ++i) simulated[i] = NAN;
  }
  // The second term is 0, and keeps clang from unrolling a thousand turns.
  ushort get_capacity() const { return kRows * kColumns + skerry_sim_lane() / 32; }
  bool is_valid_element(ushort) const { return holds_matrices(); }
  thread float& operator[](ushort index) { return simulated[index]; }

  void store(thread metal::tensor<threadgroup float, metal::dextents<int, 2>, metal::tensor_inline>& to) const {
    if (!holds_matrices()) return;
    if (to.width != kColumns || to.height < (skerry_sim_simdgroup() + 1) * kRows) __builtin_trap();
    threadgroup float* first = to.simulated + skerry_sim_simdgroup() * kRows * to.stride;
    for (int i = 0; i < kRows * kColumns; ++i) first[i / kColumns * to.stride + i % kColumns] = simulated[i];
  }

  float simulated[kRows * kColumns];
};

// [7.2.1, table 7.3] Every pair of these sums in float, although those with bfloat came a release later. Tests define
// the macros in this file to play a system that lacks something, or gets it wrong.
template <class Left, class Right>
constexpr bool are_operands() {
#if defined(SIMULATOR_LACKS_BFLOAT)
  return is_one_of<Left, half, float>() && is_one_of<Right, half, float>();
#elif defined(SIMULATOR_LACKS_MIXED_BFLOAT_TENSORS)
  return Same<Left, bfloat>::value == Same<Right, bfloat>::value;
#else
  return is_one_of<Left, half, float, bfloat>() && is_one_of<Right, half, float, bfloat>();
#endif
}

#if !defined(SIMULATOR_TENSOR_ERROR)
#define SIMULATOR_TENSOR_ERROR 0
#endif

}  // namespace simulator

namespace mpp::tensor_ops {

// [7.2.1, table 7.4] Metal takes it as a template argument. C++17 cannot, so here it converts to a number.
struct matmul2d_descriptor {
  enum class mode { multiply, multiply_accumulate };

  constexpr matmul2d_descriptor(int m, int n, int k, bool transpose_left = false, bool transpose_right = false,
                                bool relaxed_precision = false, mode matmul_mode = mode::multiply)
      : simulated(ulong(m) << 48 | ulong(n) << 32 | ulong(k) << 16 | transpose_left << 3 | transpose_right << 2 |
                  relaxed_precision << 1 | (matmul_mode == mode::multiply_accumulate)) {}
  constexpr operator ulong() const { return simulated; }

  ulong simulated;
};

// [7.2.1, table 7.5] C[M, N] += A[M, K] * transpose(B[N, K]) is the one kind that is simulated.
template <ulong Desc, class Scope>
struct matmul2d {
  static constant constexpr int M = Desc >> 48, N = Desc >> 32 & 0xffff, K = Desc >> 16 & 0xffff;
  static constant constexpr int kRows = M / Scope::simulated;
  static_assert((Desc & 15) == 5 && M % Scope::simulated == 0);

  template <class LeftOperandType, class RightOperandType, class ElementType>
  auto get_destination_cooperative_tensor() const {
    typedef typename LeftOperandType::value_type Left;
    typedef typename RightOperandType::value_type Right;
    static_assert(simulator::are_operands<Left, Right>() && simulator::Same<ElementType, float>::value,
                  "Unsupported type");
    return simulator::Destination<Left, Right, kRows, N>();
  }

  // [7.2] Every thread of the scope calls it. It may or may not hold a barrier, and here it has none.
  template <class LeftOperandType, class RightOperandType, class DestinationOperandType>
  void run(thread LeftOperandType& left, thread RightOperandType& right, thread DestinationOperandType& destination) {
    // The assertion in Apple's header, word for word as users have reported it.
    static_assert(
        simulator::Same<typename LeftOperandType::value_type, typename DestinationOperandType::Left>::value &&
            simulator::Same<typename RightOperandType::value_type, typename DestinationOperandType::Right>::value,
        "Input types must match cooperative tensor types");
    if (!simulator::holds_matrices()) return;
    skerry_sim_expect_simdgroups(Scope::simulated);
    if (left.width != K || left.height != M || right.width != K || right.height != N) __builtin_trap();
    float transposed[K][N];
    for (int n = 0; n < N; ++n) {
      for (int k = 0; k < K; ++k) transposed[k][n] = float(right.simulated[long(n) * right.stride + k]);
    }
    for (int row = 0; row < kRows; ++row) {
      const long first = long(skerry_sim_simdgroup() * kRows + row) * left.stride;
      typedef float Row __attribute__((ext_vector_type(N), aligned(4)));
      thread Row& sums = *reinterpret_cast<thread Row*>(destination.simulated + row * N);
      Row sum = sums + SIMULATOR_TENSOR_ERROR;
      for (int k = 0; k < K; ++k)
        sum += float(left.simulated[first + k]) * *reinterpret_cast<thread Row*>(transposed[k]);
      sums = sum;
    }
  }
};

}  // namespace mpp::tensor_ops
