// Takes 64 rows of one head's state through a run's chunks. See chunks.cuh for the sums.
//
// Rows never mix, so every product is made transposed: the state, and all that follows from it, is the left operand.
// It then stays in each warp's registers, in f32, from the first chunk to the last. A row is held times a power of two
// that is chosen again for each chunk, so that rounding an operand to f16 can neither overflow nor lose its digits.
#pragma once

#include "backends/cuda/delta/chunks.cuh"
#include "base/math.h"

namespace skerry::cuda {

class ChunkScanner {
 public:
  static constexpr int kRows = 64, kStages = 2;

  struct Shared {
    KeyTiles keys[kStages];
    HeadTiles tiles[kStages];
    ChunkGates gates[kStages];
    Barrier landed[kStages];
  };

  SKERRY_DEVICE ChunkScanner(const Chunked& c, int sequence, int head, int first_row)
      : c_(c),
        p_(c.net),
        run_(c.runs[sequence]),
        first_chunk_(c.is_spoilt(sequence, head) ? -1 : c.first_chunks[sequence]),
        head_(head),
        row_(first_row + 16 * warp_index() + lane_index() / 4) {}

  SKERRY_DEVICE void run() {
    if (first_chunk_ < 0) return;
    const int chunks = divide_up(run_.tokens, kChunk);
    if (threadIdx.x < kStages) Fetch::init(shared_.landed[threadIdx.x]);
    fence_async_shared();
    __syncthreads();
    fetch(0);
    load_state();
    load_values(0);
    for (int chunk = 0; chunk < chunks; ++chunk) {
      if (chunk + 1 < chunks) fetch(chunk + 1);
      learn(chunk);
      fence_async_shared();
      __syncthreads();
    }
    store_state();
  }

 private:
  static constexpr int kKeyGroups = kDeltaSize / 8, kTokenGroups = kChunk / 8;

  // Factors for a fragment's two rows, or for its two columns.
  static SKERRY_DEVICE float4 by_row(float2 f) { return {f.x, f.x, f.y, f.y}; }
  SKERRY_DEVICE float4 by_token(const float* factors, int group) const {
    const float2 f = *reinterpret_cast<const float2*>(factors + 8 * group + column_);
    return {f.x, f.y, f.x, f.y};
  }

  static SKERRY_DEVICE uint4 as_operand(float4 left, float4 right) {
    return {pack_halves(left.x, left.y), pack_halves(left.z, left.w), pack_halves(right.x, right.y),
            pack_halves(right.z, right.w)};
  }

  // Brings the largest magnitude of a row to between 128 and 256. No value of a chunk exceeds that by 80 times.
  static SKERRY_DEVICE float scale_for(float largest) {
    const float bounded = fminf(fmaxf(warp_reduce<4>(largest, Max{}), 0x1p-40f), 0x1p80f);
    return __uint_as_float(((2u * 127 + 7) << 23) - (__float_as_uint(bounded) & 0x7f800000));
  }

  static SKERRY_DEVICE float inverse(float power_of_two) {
    return __uint_as_float((2 * 127 << 23) - __float_as_uint(power_of_two));
  }

  template <int kGroups>
  static SKERRY_DEVICE float2 largest_in_rows(const float4 (&values)[kGroups]) {
    float2 largest{};
#pragma unroll
    for (const float4& v : values) {
      largest = {fmaxf(largest.x, fmaxf(fabsf(v.x), fabsf(v.y))), fmaxf(largest.y, fmaxf(fabsf(v.z), fabsf(v.w)))};
    }
    return largest;
  }

  // sums += left * B^T
  template <int kGroups, int kSteps>
  static SKERRY_DEVICE void multiply(float4 (&sums)[1][kGroups], uint4 (&left)[kSteps][1], const void* b, Atoms atoms) {
    pin(left), pin(sums);
    start_products();
#pragma unroll
    for (int step = 0; step < kSteps; ++step) multiply_by_rows(sums, left[step], shared_address(b), atoms, step);
    commit_products();
    wait_for_products<0>();
    pin(sums), pin(left);
  }

  SKERRY_DEVICE void fetch(int chunk) const {
    const int stage = chunk % kStages, index = first_chunk_ + chunk;
    Fetch::start(shared_.landed[stage],
                 Fetch(shared_.keys[stage], c_.key_tiles[index * p_.key_heads + head_ % p_.key_heads]),
                 Fetch(shared_.tiles[stage], c_.head_tiles[index * p_.heads + head_]),
                 Fetch(shared_.gates[stage], c_.gates[index * p_.heads + head_]));
  }

  SKERRY_DEVICE void load_state() {
    const float* rows = p_.state(run_.from, head_) + row_ * p_.n + column_;
#pragma unroll
    for (int group = 0; group < kKeyGroups; ++group) {
      state_[group] = {};
      if (run_.position == 0 || row_ >= p_.size || 8 * group >= p_.n) continue;
      const float2 upper = *reinterpret_cast<const float2*>(rows + 8 * group);
      const float2 lower = *reinterpret_cast<const float2*>(rows + 8 * p_.n + 8 * group);
      state_[group] = {upper.x, upper.y, lower.x, lower.y};
    }
  }

  SKERRY_DEVICE void store_state() const {
    float* rows = p_.state(run_.to, head_) + row_ * p_.n + column_;
#pragma unroll
    for (int group = 0; group < kKeyGroups; ++group) {
      if (row_ >= p_.size || 8 * group >= p_.n) continue;
      const float4 value = state_[group] * by_row(unit_);
      *reinterpret_cast<float2*>(rows + 8 * group) = {value.x, value.y};
      *reinterpret_cast<float2*>(rows + 8 * p_.n + 8 * group) = {value.z, value.w};
    }
  }

  // visit(element of the fragments, its place in the output), for those that exist.
  template <class Visit>
  SKERRY_DEVICE void for_each_token(int chunk, float4 (&fragments)[kTokenGroups], const Visit& visit) const {
    const int stride = p_.heads * p_.size, count = row_ < p_.size ? run_.tokens - chunk * kChunk - column_ : 0;
    float* at = p_.result(run_.first_token + chunk * kChunk + column_, head_) + row_;
#pragma unroll
    for (int group = 0; group < kTokenGroups; ++group, at += 8 * stride) {
      if (8 * group < count) visit(fragments[group].x, at[0]), visit(fragments[group].z, at[8]);
      if (8 * group + 1 < count) visit(fragments[group].y, at[stride]), visit(fragments[group].w, at[stride + 8]);
    }
  }

  SKERRY_DEVICE void load_values(int chunk) {
#pragma unroll
    for (float4& value : values_) value = {};
    for_each_token(chunk, values_, [](float& value, const float& stored) { value = stored; });
  }

  // Gives the factor by which the state must change.
  SKERRY_DEVICE float2 choose_scale(float2& scale) {
    const float2 of_state = largest_in_rows(state_), of_values = largest_in_rows(values_), old = unit_;
    scale = {scale_for(fmaxf(of_state.x * old.x, of_values.x)), scale_for(fmaxf(of_state.y * old.y, of_values.y))};
    unit_ = {inverse(scale.x), inverse(scale.y)};
    return {scale.x * old.x, scale.y * old.y};
  }

  SKERRY_DEVICE void learn(int chunk) {
    const int stage = chunk % kStages;
    const ChunkGates& gates = shared_.gates[stage];
    float2 scale;
    const float4 change = by_row(choose_scale(scale));
    uint4 state[kKeyGroups / 2][1];
#pragma unroll
    for (int group = 0; group < kKeyGroups; ++group) state_[group] = state_[group] * change;
#pragma unroll
    for (int i = 0; i < kKeyGroups / 2; ++i) state[i][0] = as_operand(state_[2 * i], state_[2 * i + 1]);
    shared_.landed[stage].wait(chunk / kStages % 2);

    float4 asked[1][2 * kTokenGroups] = {};  // for K, and then for Q
    multiply(asked, state, &shared_.keys[stage], KeyTiles::atoms());

    uint4 operand[kTokenGroups / 2][1];
    float4 y[1][kTokenGroups], u[1][kTokenGroups] = {};
#pragma unroll
    for (int group = 0; group < kTokenGroups; ++group) {
      const float4 decay = by_token(gates.since_start, group);
      values_[group] = (values_[group] * by_row(scale) + asked[0][group] * decay * -1) * by_token(gates.beta, group);
      y[0][group] = asked[0][kTokenGroups + group] * decay;
      if (group % 2 == 1) operand[group / 2][0] = as_operand(values_[group - 1], values_[group]);
    }
    load_values(chunk + 1);
    multiply(u, operand, shared_.tiles[stage].t, HeadTiles::atoms());

    uint4 faded[kTokenGroups / 2];
#pragma unroll
    for (int i = 0; i < kTokenGroups / 2; ++i) {
      const float4 left = u[0][2 * i], right = u[0][2 * i + 1];
      operand[i][0] = as_operand(left, right);
      faded[i] = as_operand(left * by_token(gates.until_end, 2 * i), right * by_token(gates.until_end, 2 * i + 1));
    }
#pragma unroll
    for (float4& value : state_) value = value * gates.since_start[kChunk - 1];
    pin(operand), pin(faded), pin(y), pin(state_);
    start_products();
#pragma unroll
    for (int step = 0; step < kTokenGroups / 2; ++step) {
      multiply_by_rows(y, operand[step], shared_address(shared_.tiles[stage].p), HeadTiles::atoms(), step);
      multiply_by_columns(state_, faded[step], shared_address(shared_.keys[stage].k), KeyTiles::atoms(), step);
    }
    commit_products();
    wait_for_products<0>();
    pin(operand), pin(faded), pin(y), pin(state_);

    const float4 factor = by_row(unit_) * (rsqrtf(p_.n) / kQueryLength);
#pragma unroll
    for (float4& value : y[0]) value = value * factor;
    for_each_token(chunk, y[0], [](const float& value, float& stored) { stored = value; });
  }

  const Chunked& c_;
  const DeltaNet& p_;
  const TokenRun run_;
  const int first_chunk_, head_;
  const int row_, column_ = 2 * (lane_index() % 4);  // of the thread's first element in a fragment
  Shared& shared_ = *reinterpret_cast<Shared*>(dynamic_shared);
  float4 state_[kKeyGroups], values_[kTokenGroups];
  float2 unit_{1, 1};  // of the state's two rows
};

}  // namespace skerry::cuda
