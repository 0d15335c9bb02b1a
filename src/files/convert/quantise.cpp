#include "files/convert/quantise.h"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <concepts>
#include <cstring>
#include <vector>

#include "files/convert/float_loops.h"
#include "files/convert/scale_search.h"

namespace skerry {
namespace {

using namespace portable;

// The scales of one block of a TileFit.
struct BlockFit {
  uint16_t unit, min_unit;
  const float *scales, *mins;
};

// The inverse of split_nibble().
template <int kRun, size_t kBytes>
void pack_nibbles(const uint8_t* __restrict codes, uint8_t (&nibbles)[kBytes]) {
  for (size_t run = 0; run < kBytes; run += kRun) {
    for (int i = 0; i < kRun; ++i) nibbles[run + i] = (codes[2 * run + i] & 15) | codes[2 * run + kRun + i] << 4;
  }
}

void pack_header(const BlockFit& fit, SingleScale& header) { header = {{fit.unit}}; }

void pack_header(const BlockFit& fit, ScalesAndMins& header) {
  header = {{fit.unit, fit.min_unit}, {}};
  for (int i = 0; i < 4; ++i) {
    const int late_scale = static_cast<int>(fit.scales[4 + i]), late_min = static_cast<int>(fit.mins[4 + i]);
    header.packed[i] = static_cast<int>(fit.scales[i]) | (late_scale & 48) << 2;
    header.packed[4 + i] = static_cast<int>(fit.mins[i]) | (late_min & 48) << 2;
    header.packed[8 + i] = (late_scale & 15) | late_min << 4;
  }
}

void pack_header(const BlockFit& fit, ByteScales<16>& header) {
  header.units[0] = fit.unit;
  for (int i = 0; i < 16; ++i) header.bytes[i] = static_cast<int8_t>(fit.scales[i]);
}

void pack_scales(const BlockFit& fit, auto& block) { pack_header(fit, block.header); }

void pack_scales(const BlockFit& fit, Q5_1::Block& block) {
  block.unit = fit.unit;
  block.offset = fit.min_unit ^ 0x8000;  // negated
}

// Each is the inverse of its format's code(), on a block that starts as zeros.
void pack_codes(const uint8_t* codes, Q4_0::Block& block) { pack_nibbles<16>(codes, block.nibbles); }

void pack_codes(const uint8_t* codes, Q4_K::Block& block) { pack_nibbles<32>(codes, block.nibbles); }

template <class Block>
  requires std::same_as<Block, Q5_0::Block> || std::same_as<Block, Q5_1::Block>
void pack_codes(const uint8_t* codes, Block& block) {
  pack_nibbles<16>(codes, block.nibbles);
  for (int i = 0; i < 4; ++i) {
    uint64_t eight = 0;
    std::memcpy(&eight, codes + 8 * i, sizeof eight);
    block.top_bits[i] = (eight >> 4 & 0x0101010101010101) * 0x0102040810204080 >> 56;  // gathers a bit of each byte
  }
}

void pack_codes(const uint8_t* codes, Q5_K::Block& block) {
  pack_nibbles<32>(codes, block.nibbles);
  for (int run = 0; run < 8; ++run) {
    for (int i = 0; i < 32; ++i) block.top_bits[i] |= codes[32 * run + i] >> 4 << run;
  }
}

void pack_codes(const uint8_t* codes, Q6_K::Block& block) {
  pack_nibbles<64>(codes, block.nibbles);
  for (int run = 0; run < 8; ++run) {
    for (int i = 0; i < 32; ++i) block.top_bits[run / 4 * 32 + i] |= codes[32 * run + i] >> 4 << (run % 4 * 2);
  }
}

void pack_codes(const uint8_t* codes, Q8_0::Block& block) {
  for (int i = 0; i < 32; ++i) block.levels[i] = static_cast<int8_t>(codes[i] - Q8_0::Form::kZero);
}

template <class Form>
constexpr Ladder ladder_of() {
  constexpr int kGroups = Form::kWeights / Form::kGroup;
  static_assert(kTileGroups % kGroups == 0 && Form::kGroup * kTileGroups <= kMaxTileWeights);
  const int largest_scale = kGroups == 1 ? 1 : Form::kHasMin ? 63 : 127;
  return {Form::kGroup, kGroups, 1 << Form::kBits, Form::kZero, largest_scale, Form::kHasMin};
}

void require_below(float limit, std::span<const float> values, Type type) {
  if (all_below(limit, values)) return;
  const float value = *std::ranges::find_if_not(values, [&](float x) { return std::abs(x) < limit; });
  fail("{} cannot hold the value {}", type, value);
}

template <class Format>
void quantise_blocks(Type type, std::span<const float> rows, std::span<const float> importance, std::byte* out) {
  constexpr Ladder kLadder = ladder_of<typename Format::Form>();
  constexpr size_t kTile = kLadder.group * kTileGroups;
  // Leaves the search room to stretch a step, with the unit still finite in f16.
  require_below(30000.0f * kLadder.largest_scale * (kLadder.has_min ? 1 : kLadder.zero), rows, type);
  std::vector<float> repeated(importance.size() + kTile);  // a tile may run on into the next rows
  for (size_t i = 0; i < repeated.size(); i += importance.size()) {
    std::copy_n(importance.begin(), std::min(importance.size(), repeated.size() - i), &repeated[i]);
  }
  float last_tile[kTile] = {};
  TileFit fit;
  for (size_t start = 0; start < rows.size(); start += kTile) {
    const size_t count = std::min(kTile, rows.size() - start);
    if (count < kTile) std::copy_n(&rows[start], count, last_tile);
    fit_tile(kLadder, count < kTile ? last_tile : &rows[start], &repeated[start % importance.size()], fit);
    for (size_t group = 0; group * kLadder.group < count; group += kLadder.groups_per_block) {
      typename Format::Block block{};
      pack_scales({fit.stored_unit[group], fit.stored_min_unit[group], fit.scale + group, fit.min + group}, block);
      pack_codes(fit.codes + group * kLadder.group, block);
      std::memcpy(out, &block, sizeof block);
      out += sizeof block;
    }
  }
}

}  // namespace

void quantise(Type type, std::span<const float> rows, std::span<const float> importance, std::byte* out) {
  visit_format(type, [&]<class Format>(Format) {
    if constexpr (requires(typename Format::Block block) { pack_codes(nullptr, block); }) {
      quantise_blocks<Format>(type, rows, importance, out);
    } else if constexpr (std::is_same_v<Format, F16>) {
      require_below(65520, rows, type);
      narrow_to_f16(rows, out);
    } else if constexpr (std::is_same_v<Format, BF16>) {
      require_below(0x1.ffp127f, rows, type);
      narrow_to_bf16(rows, out);
    } else {
      require(type == Type::F32, "weights cannot be converted to {}", type);
      std::memcpy(out, rows.data(), rows.size_bytes());
    }
  });
}

}  // namespace skerry
