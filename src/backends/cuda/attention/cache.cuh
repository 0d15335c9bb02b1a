// How a cache holds a head. Its part of a page is groups of eight positions, one after another, and any multiple of 64
// columns of a group is contiguous.
//
// A group of 16-bit floats is Atoms::by_rows, so that a plain copy makes it ready for the tensor cores. A quantised one
// is a Levels for each 32 columns.
#pragma once

#include <type_traits>

#include "backends/cuda/cache_layout.h"
#include "backends/cuda/kernels/mma.cuh"
#include "graph/type.h"
#include "portable/cache.h"

namespace skerry::cuda {

constexpr int kGroupPositions = 8, kBlockColumns = portable::kCacheBlock;

constexpr bool is_quantised(Type type) { return type == Type::Q8_0 || type == Type::Q4_0; }

// Eight positions by 32 columns. Field f of word j in a row of matrix m is the code of column 8 (m kFields + f) + j, so
// that a load of the matrix, plain or transposed, gives each lane the codes of its own part of a fragment.
template <int kBits>
struct Levels {
  static constexpr int kFields = 16 / kBits, kMatrices = 4 / kFields, kZero = 1 << (kBits - 1);

  uint16_t words[kMatrices][kGroupPositions][8];
  uint16_t units[kGroupPositions];

  // One field of two words, times a pair of units, as a pair of f16.
  static SKERRY_DEVICE uint32_t widen(uint32_t pair, int field, uint32_t pair_units) {
    constexpr uint32_t kBoth = 0x10001, kBase = 0x6400 * kBoth;  // 1024, whose last place is 1
    const uint32_t raised = (pair >> field * kBits & (2 * kZero - 1) * kBoth) | kBase;
    return as_bits((as_half2(raised) - as_half2(kBase + kZero * kBoth)) * as_half2(pair_units));
  }
};

template <Type kType>
using LevelsOf = Levels<kType == Type::Q8_0 ? 8 : 4>;

// Of one position.
constexpr int cached_bytes(Type type, int columns) {
  if (!is_quantised(type)) return 2 * columns;
  return columns / kBlockColumns * (type == Type::Q8_0 ? sizeof(Levels<8>) : sizeof(Levels<4>)) / kGroupPositions;
}

// What the tensor cores take, of queries and weights as well.
template <Type kType>
using ElementOf = std::conditional_t<kType == Type::BF16, nv_bfloat16, half>;

template <class Visitor>
SKERRY_DEVICE void visit_cache_type(Type type, Visitor visitor) {
  if (type == Type::F16) return visitor(std::integral_constant<Type, Type::F16>());
  if (type == Type::Q8_0) return visitor(std::integral_constant<Type, Type::Q8_0>());
  if (type == Type::Q4_0) return visitor(std::integral_constant<Type, Type::Q4_0>());
  visitor(std::integral_constant<Type, Type::BF16>());
}

SKERRY_DEVICE uint32_t pack_elements(Type type, float low, float high) {
  if (type != Type::BF16) return pack_halves(low, high);
  return __builtin_bit_cast(uint32_t, __nv_bfloat162_raw(__floats2bfloat162_rn(low, high)));
}

SKERRY_DEVICE uint16_t element_bits(Type type, float value) {
  return type == Type::BF16 ? __bfloat16_as_ushort(__float2bfloat16_rn(value)) : portable::to_f16(value);
}

// portable::mix_groups, for an element in each of kLanes lanes.
template <int kLanes>
SKERRY_DEVICE float mix_lanes(float x, uint32_t lane, uint32_t present = kAllLanes) {
#pragma unroll
  for (int distance = 1; distance < kLanes; distance *= 2) {
    x = portable::mixed_with(x, __shfl_xor_sync(present, x, distance), (lane & distance) != 0);
  }
  return x;
}

// Undoes the mixing of a block of values, of which each of a few lanes has kCount.
template <int kCount>
SKERRY_DEVICE void unmix_values(float (&x)[kCount], uint32_t lane, uint32_t present = kAllLanes) {
  portable::mix_groups(x, kCount, kCount);
#pragma unroll
  for (float& element : x) element = mix_lanes<kBlockColumns / kCount>(element, lane, present) * kBlockColumns;
}

template <int kBits, class Store>
SKERRY_DEVICE void quantise_block(uint32_t row, uint32_t column, float value, Store store) {
  using Block = Levels<kBits>;
  const uint16_t unit = portable::cache_unit<kBits>(__reduce_max_sync(kAllLanes, portable::extreme_key(value)));
  const int code = static_cast<int>(portable::cache_level<kBits>(value, portable::from_f16(unit))) + Block::kZero;
  const uint32_t lane = column % kWarpSize, field = lane / 8 % Block::kFields,
                 block = column / kBlockColumns * sizeof(Block);
  uint32_t word = code << field * kBits;
#pragma unroll
  for (int i = 1; i < Block::kFields; i *= 2) word |= __shfl_xor_sync(kAllLanes, word, 8 * i);
  if (field == 0) store(block + ((lane / 8 / Block::kFields * kGroupPositions + row) * 8 + lane % 8) * 2, word);
  if (lane == 0) store(block + sizeof(Block::words) + row * 2, unit);
}

// A warp calls this with 32 columns of a position. It calls store(offset in the group, 16 bits).
template <class Store>
SKERRY_DEVICE void encode_block(Type type, uint32_t position, uint32_t column, float value, Store store) {
  const uint32_t row = position % kGroupPositions;
  if (type == Type::Q8_0) return quantise_block<8>(row, column, value, store);
  if (type == Type::Q4_0) return quantise_block<4>(row, column, value, store);
  store(Atoms::by_rows(kAtomColumns).offset(row, column / 8) + column % 8 * 2, element_bits(type, value));
}

SKERRY_DEVICE float element_value(Type type, uint16_t bits) {
  return type == Type::BF16 ? __uint_as_float(bits << 16) : portable::from_f16(bits);
}

template <int kBits>
SKERRY_DEVICE float decode_level(const unsigned char* group, uint32_t row, uint32_t column) {
  using Block = Levels<kBits>;
  const Block& block = reinterpret_cast<const Block*>(group)[column / kBlockColumns];
  const uint32_t chunk = column % kBlockColumns / 8, word = block.words[chunk / Block::kFields][row][column % 8];
  const int code = word >> chunk % Block::kFields * kBits & (2 * Block::kZero - 1);
  return static_cast<float>(code - Block::kZero) * portable::from_f16(block.units[row]);
}

// One element of a position, from its group.
SKERRY_DEVICE float decode_element(Type type, const unsigned char* group, uint32_t position, uint32_t column) {
  const uint32_t row = position % kGroupPositions;
  if (type == Type::Q8_0) return decode_level<8>(group, row, column);
  if (type == Type::Q4_0) return decode_level<4>(group, row, column);
  const unsigned char* chunk = group + Atoms::by_rows(kAtomColumns).offset(row, column / 8);
  return element_value(type, reinterpret_cast<const uint16_t*>(chunk)[column % 8]);
}

// A warp copies one position from a group to another.
template <Type kType, int kColumns>
SKERRY_DEVICE void copy_position(const unsigned char* from, unsigned char* to, uint32_t position, uint32_t lane) {
  const uint32_t row = position % kGroupPositions;
  const auto copy_vector = [](const void* source, void* target) {
    *static_cast<uint4*>(target) = *static_cast<const uint4*>(source);
  };
  if constexpr (is_quantised(kType)) {
    using Block = LevelsOf<kType>;
    const uint32_t block = lane / Block::kMatrices, matrix = lane % Block::kMatrices;
    if (block >= kColumns / kBlockColumns) return;
    const Block& source = reinterpret_cast<const Block*>(from)[block];
    Block& target = reinterpret_cast<Block*>(to)[block];
    copy_vector(source.words[matrix][row], target.words[matrix][row]);
    if (matrix == 0) target.units[row] = source.units[row];
  } else if (lane < kColumns / 8) {
    const int offset = Atoms::by_rows(kColumns).offset(row, lane);
    copy_vector(from + offset, to + offset);
  }
}

// 32 columns of a group in shared memory, as load_matrices gives them.
template <Type kType, int kColumns, bool kTransposed>
SKERRY_DEVICE uint4 load_block(const unsigned char* groups, int group, int column, uint32_t lane) {
  if constexpr (is_quantised(kType)) {
    using Block = LevelsOf<kType>;
    const Block& block = reinterpret_cast<const Block*>(groups)[(group * kColumns + column) / kBlockColumns];
    const uint32_t units =
        kTransposed ? reinterpret_cast<const uint32_t*>(block.units)[lane % 4] : block.units[lane / 4] * 0x10001u;
    uint32_t pairs[Block::kMatrices];
#pragma unroll
    for (int m = 0; m < Block::kMatrices; ++m)
      pairs[m] = load_matrix<kTransposed>(shared_address(block.words[m][lane % 8]));
    const auto chunk = [&](int i) { return Block::widen(pairs[i / Block::kFields], i % Block::kFields, units); };
    return {chunk(0), chunk(1), chunk(2), chunk(3)};
  } else {
    return load_matrices<kTransposed>(shared_address(groups) +
                                      Atoms::by_rows(kColumns).offset(8 * group + lane % 8, column / 8 + lane / 8));
  }
}

// A block's threads turn a quantised tile in shared memory into one of f16. Rows outside [begin, end) become zeros.
template <int kBits, int kPositions, int kColumns, int kThreads>
SKERRY_DEVICE void widen_tile(const unsigned char* from, unsigned char* to, int begin, int end) {
  using Block = Levels<kBits>;
  constexpr uint32_t kAcross = kColumns / kBlockColumns;
#pragma unroll 1
  for (uint32_t i = thread_index_here(); i < kPositions * kAcross * Block::kMatrices; i += kThreads) {
    const uint32_t matrix = i / 8 % Block::kMatrices, index = i / 8 / Block::kMatrices;
    const Block& block = reinterpret_cast<const Block*>(from)[index];
    const int row = index / kAcross * kGroupPositions + i % 8;
    const uint4 pairs = *reinterpret_cast<const uint4*>(block.words[matrix][i % 8]);
    const uint32_t units = row >= begin && row < end ? block.units[i % 8] * 0x10001u : 0;
#pragma unroll
    for (int field = 0; field < Block::kFields; ++field) {
      const int offset = Atoms::by_rows(kColumns).offset(row, index % kAcross * 4 + matrix * Block::kFields + field);
      *reinterpret_cast<uint4*>(to + offset) = {
          Block::widen(pairs.x, field, units), Block::widen(pairs.y, field, units), Block::widen(pairs.z, field, units),
          Block::widen(pairs.w, field, units)};
    }
  }
}

}  // namespace skerry::cuda
