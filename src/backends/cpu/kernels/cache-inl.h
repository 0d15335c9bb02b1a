// How attention reads and writes each type of cache. QueryTile has the layout. A type gives:
//
//   kBlock, kBytes               the elements that it takes at a time, and their bytes
//   key_units(block)             of a block of a vector of keys
//   keys(block, half, i, units)  element i of that block's first or second half
//   values(row, column)          a vector of a row's elements
//   store(head, size, row)
#if defined(SKERRY_CPU_CACHE_INL) == defined(HWY_TARGET_TOGGLE)
#ifdef SKERRY_CPU_CACHE_INL
#undef SKERRY_CPU_CACHE_INL
#else
#define SKERRY_CPU_CACHE_INL
#endif

#include "backends/cpu/kernels/simd-inl.h"
#include "graph/type.h"
#include "portable/cache.h"

HWY_BEFORE_NAMESPACE();
namespace skerry::cpu::HWY_NAMESPACE {

template <Type kType>
struct CachedFloats {
  static constexpr int kBlock = 2, kBytes = 4;
  static constexpr hn::Rebind<uint16_t, decltype(df)> kBits{};

  static HWY_INLINE Floats key_units(const std::byte*) { return hn::Zero(df); }
  static HWY_INLINE Floats keys(const std::byte* block, int half, int, Floats) { return values(block, half * kLanes); }

  static HWY_INLINE Floats values(const std::byte* row, size_t column) {
    const uint16_t* bits = reinterpret_cast<const uint16_t*>(row) + column;
    if constexpr (kType == Type::F16) return load_f16(bits);
    return hn::BitCast(df, hn::ShiftLeft<16>(hn::PromoteTo(du, hn::LoadU(kBits, bits))));
  }

  static void store(const float* head, int size, std::byte* row) {
    auto* out = reinterpret_cast<uint16_t*>(row);
    int i = 0;
    for (; kType == Type::F16 && kConvertsF16 && i + kLanes <= size; i += kLanes) {
      const auto narrow = hn::DemoteTo(hn::Rebind<hwy::float16_t, decltype(df)>(), hn::LoadU(df, head + i));
      hn::StoreU(hn::BitCast(kBits, narrow), kBits, out + i);
    }
    for (; i < size; ++i) out[i] = kType == Type::F16 ? portable::to_f16(head[i]) : portable::to_bf16(head[i]);
  }
};

template <class Format>
struct CachedLevels {
  using Block = Format::Block;
  static constexpr int kBlock = portable::kCacheBlock, kBytes = sizeof(Block), kBits = Format::Form::kBits;

  static HWY_INLINE Floats key_units(const std::byte* block) { return CachedFloats<Type::F16>::values(block, 0); }
  static HWY_INLINE Floats keys(const std::byte* block, int half, int64_t i, Floats units) {
    return widen(block + (2 + i + (kBits == 8 ? half * kBlock / 2 : 0)) * kLanes, half, units);
  }

  static HWY_INLINE Floats values(const std::byte* row, size_t column) {
    const std::byte* block = row + column / kBlock * kBytes;
    const Floats unit = broadcast_f16(*reinterpret_cast<const uint16_t*>(block));
    return widen(block + 2 + column % (kBytes - 2), column % kBlock / (kBlock / 2), unit);
  }

  static HWY_FLATTEN void store(const float* head, int size, std::byte* row) {
    for (Block& block : std::span(reinterpret_cast<Block*>(row), size / kBlock)) {
      block.header.units[0] = portable::cache_unit_of<kBits>(head);
      const float unit = portable::from_f16(block.header.units[0]);
      float levels[kBlock];
      for (int i = 0; i < kBlock; i += kLanes, head += kLanes) {
        hn::StoreU(portable::cache_level<kBits>(Simd(hn::LoadU(df, head)), unit).v, df, levels + i);
      }
      portable::pack_levels(levels, block);
    }
  }

 private:
  static HWY_INLINE Floats broadcast_f16(uint16_t bits) {
    if constexpr (!kConvertsF16) return hn::Set(df, portable::from_f16(bits));
    const hn::Rebind<hwy::float16_t, decltype(df)> halves;
    return hn::PromoteTo(df, hn::BitCast(halves, hn::Set(hn::RebindToUnsigned<decltype(halves)>(), bits)));
  }

  static HWY_INLINE Floats widen(const std::byte* bytes, int half, Floats unit) {
    using Byte = std::conditional_t<kBits == 8, int8_t, uint8_t>;
    const Ints codes =
        hn::PromoteTo(di, hn::LoadU(hn::Rebind<Byte, decltype(df)>(), reinterpret_cast<const Byte*>(bytes)));
    if constexpr (kBits == 8) return hn::ConvertTo(df, codes) * unit;
    const Ints nibbles = half == 0 ? hn::And(codes, hn::Set(di, 15)) : hn::ShiftRight<4>(codes);
    if constexpr (kLanes == 16) return hn::TableLookupLanes(hn::Iota(df, -8), hn::IndicesFromVec(df, nibbles)) * unit;
    return hn::ConvertTo(df, nibbles - hn::Set(di, 8)) * unit;
  }
};

template <Type kType>
using Cached =
    std::conditional_t<kType == Type::Q8_0, CachedLevels<portable::Q8_0>,
                       std::conditional_t<kType == Type::Q4_0, CachedLevels<portable::Q4_0>, CachedFloats<kType>>>;

}  // namespace skerry::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
