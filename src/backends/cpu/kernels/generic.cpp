// The kernels of casts, scans, sorts and products of computed tensors.
#include <hwy/cache_control.h>

#include <algorithm>
#include <bit>
#include <utility>

#include "backends/cpu/kernels/kernels.h"
#include "graph/scalar_type.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "backends/cpu/kernels/generic.cpp"
#include <hwy/foreach_target.h>

#include "backends/cpu/kernels/simd-inl.h"

HWY_BEFORE_NAMESPACE();
namespace skerry::cpu::HWY_NAMESPACE {
namespace {

using portable::Coord;

// The compiler vectorises it.
template <class From, class To>
HWY_NOINLINE void convert(const void* x, int64_t count, void* out) {
  const auto* HWY_RESTRICT source = static_cast<const typename From::Bits*>(x);
  auto* HWY_RESTRICT target = static_cast<typename To::Bits*>(out);
  for (int64_t i = 0; i < count; ++i) target[i] = portable::Conversion<From, To>::apply(source[i]);
}

void cast(Type from, const void* x, int64_t count, Type to, void* out) {
  visit_scalars(from, to, [&]<class From, class To>(From, To) { convert<From, To>(x, count, out); });
}

void cumsum(const float* x, int64_t count, float* out) {
  Floats carried = hn::Zero(df);
  for (int64_t i = 0; i < count; i += kLanes) {
    const bool whole = i + kLanes <= count;
    Floats sums = whole ? hn::LoadU(df, x + i) : hn::LoadN(df, x + i, count - i);
    SKERRY_UNROLL for (int distance = 1; distance < kLanes; distance *= 2) sums += hn::SlideUpLanes(df, sums, distance);
    whole ? hn::StoreU(carried + sums, df, out + i) : hn::StoreN(carried + sums, df, out + i, count - i);
    carried += hn::BroadcastLane<kLanes - 1>(sums);
  }
}

constexpr int kKeysAhead = 1024;

int64_t sort_keys(const uint32_t* HWY_RESTRICT x, int64_t count, bool is_integer, bool descending,
                  uint32_t* HWY_RESTRICT keys) {
  constexpr int kBlock = 4 * kMaxLanes;
  const int64_t whole = count / kBlock * kBlock;
  Words lanes = hn::Set(du, UINT32_MAX);
  for (int64_t first = 0; first < whole; first += kBlock) {
    SKERRY_UNROLL for (int i = 0; i < kBlock; i += kMaxLanes) __builtin_prefetch(x + first + i + kKeysAhead);
    for (int i = 0; i < kBlock; ++i) keys[first + i] = portable::sort_key(x[first + i], is_integer, descending);
    SKERRY_UNROLL for (int i = 0; i < kBlock; i += kLanes) lanes = hn::Min(lanes, hn::LoadU(du, keys + first + i));
  }
  uint32_t least = hn::ReduceMin(du, lanes);
  for (int64_t i = whole; i < count; ++i) {
    keys[i] = portable::sort_key(x[i], is_integer, descending);
    least = keys[i] < least ? keys[i] : least;
  }
  int64_t i = 0;
  while (i + kLanes <= count && hn::AllFalse(du, hn::LoadU(du, keys + i) == hn::Set(du, least))) i += kLanes;
  return std::find(keys + i, keys + count, least) - keys;
}

// The least keys of interleaved classes are all different elements, so the wanted-th of them bounds the wanted keys.
uint32_t bound_for(const uint32_t* keys, int64_t count, int64_t wanted, uint32_t* least) {
  const int64_t classes = (2 * wanted + kLanes - 1) / kLanes * kLanes;
  if (count < 2 * classes) return UINT32_MAX;
  for (int64_t first = 0; first < classes; first += kLanes) {
    const auto at = [&](int64_t i) HWY_ATTR { return hn::LoadU(du, keys + i); };
    Words own = at(first);
    int64_t i = first + classes;
    for (; i + 4 * classes <= count; i += 4 * classes) {
      own = hn::Min(own, hn::Min(hn::Min(at(i), at(i + classes)), hn::Min(at(i + 2 * classes), at(i + 3 * classes))));
    }
    for (; i + kLanes <= count; i += classes) own = hn::Min(own, at(i));
    hn::StoreU(own, du, least + first);
  }
  if (classes > 4 * kMaxLanes) {
    std::nth_element(least, least + wanted - 1, least + classes);
    return least[wanted - 1];
  }
  // Among few, counting has no branch to mispredict.
  uint32_t bound = 0;
  for (int64_t i = 0; i < classes; ++i) {
    int64_t below = 0;
    for (int64_t j = 0; j < classes; j += kLanes) {
      below += hn::CountTrue(du, hn::LoadU(du, least + j) < hn::Set(du, least[i]));
    }
    bound = std::max(bound, least[i] * (below < wanted));
  }
  return bound;
}

int64_t candidates(const uint32_t* keys, int64_t count, int64_t wanted, const uint32_t* upcoming, uint64_t* out) {
  const uint32_t bound = bound_for(keys, count, wanted, reinterpret_cast<uint32_t*>(out));
  int64_t found = 0;
  constexpr int kBlock = 64;
  for (int64_t first = 0; first < count; first += kBlock) {
    // Half of the next row, from where sort_keys left off, so that memory is busy through both.
    for (const int line : {0, kMaxLanes}) __builtin_prefetch(upcoming + kKeysAhead + first / 2 + line, 0, 2);
    uint64_t lanes = 0;
    if (first + kBlock <= count) {
      SKERRY_UNROLL for (int i = 0; i < kBlock; i += kLanes) {
        lanes |= hn::BitsFromMask(du, hn::LoadU(du, keys + first + i) <= hn::Set(du, bound)) << i;
      }
    } else {
      for (int64_t i = first; i < count; ++i) lanes |= uint64_t{keys[i] <= bound} << (i - first);
    }
    for (; lanes != 0; lanes &= lanes - 1) {
      const int64_t i = first + std::countr_zero(lanes);
      out[found++] = uint64_t{keys[i]} << 32 | i;
    }
  }
  return found;
}

template <bool kStreams>
HWY_INLINE void transpose_square(const uint32_t* x, int64_t x_stride, uint32_t* out, int64_t out_stride) {
  Words square[kLanes];
  SKERRY_UNROLL for (int i = 0; i < kLanes; ++i) square[i] = hn::LoadU(du, x + i * x_stride);
  // Each perfect shuffle moves a bit of the index from the vector's number to the lane's.
  SKERRY_UNROLL for (int moved = 1; moved < kLanes; moved *= 2) {
    Words next[kLanes];
    SKERRY_UNROLL for (int i = 0; i < kLanes / 2; ++i) {
      next[2 * i] = hn::InterleaveWholeLower(du, square[i], square[i + kLanes / 2]);
      next[2 * i + 1] = hn::InterleaveWholeUpper(du, square[i], square[i + kLanes / 2]);
    }
    SKERRY_UNROLL for (int i = 0; i < kLanes; ++i) square[i] = next[i];
  }
  SKERRY_UNROLL for (int i = 0; i < kLanes; ++i) {
    kStreams ? hn::Stream(square[i], du, out + i * out_stride) : hn::StoreU(square[i], du, out + i * out_stride);
  }
}

void transpose(const uint32_t* x, int64_t x_stride, int rows, int columns, uint32_t* out, int64_t out_stride,
               bool is_large) {
  // Only whole lines can be written without reading them first.
  const bool streams = is_large && sizeof(Words) == kCacheLine && hn::IsAligned(du, out) && out_stride % kLanes == 0;
  const int whole_rows = rows / kLanes * kLanes, whole_columns = columns / kLanes * kLanes;
  for (int column = 0; column < whole_columns; column += kLanes) {
    for (int row = 0; row < whole_rows; row += kLanes) {
      const uint32_t* from = x + column * x_stride + row;
      uint32_t* to = out + row * out_stride + column;
      streams ? transpose_square<true>(from, x_stride, to, out_stride)
              : transpose_square<false>(from, x_stride, to, out_stride);
    }
  }
  if (streams) hwy::FlushStream();
  for (int row = 0; row < rows; ++row) {
    for (int column = row < whole_rows ? whole_columns : 0; column < columns; ++column) {
      out[row * out_stride + column] = x[column * x_stride + row];
    }
  }
}

// Lanes past the end hold zeros.
struct ScanState {
  explicit ScanState(int32_t elements) : size(elements) {}

  int32_t parts() const { return (size + kLanes - 1) / kLanes; }
  bool is_whole(int32_t part) const { return (part + 1) * kLanes <= size; }
  Simd get(int32_t part) const { return Simd(hn::Load(df, values + part * kLanes)); }
  Simd position(int32_t part) const { return Simd(hn::Iota(df, part * kLanes)); }
  Simd total(const Simd& value) const { return Simd(hn::SumOfLanes(df, value.v)); }

  void set(int32_t part, const Simd& value) {
    const Floats kept = is_whole(part) ? value.v : hn::IfThenElseZero(hn::FirstN(df, size % kLanes), value.v);
    hn::Store(kept, df, values + part * kLanes);
  }

  template <class In>
  Simd row(const In& input, Coord where, int32_t part) const {
    const float* first = input.template address<float>(where) + part * kLanes;
    return Simd(is_whole(part) ? hn::LoadU(df, first) : hn::LoadN(df, first, size % kLanes));
  }

  int32_t size;
  HWY_ALIGN float values[portable::kMaxStateSize];
};

template <class Op, size_t... kInput>
HWY_FLATTEN void scan_with(Op op, const portable::Source* sources, int64_t lane, float* HWY_RESTRICT out,
                           std::index_sequence<kInput...>) {
  const portable::Input<Simd> in[] = {{sources[kInput].data, sources[kInput].shape, sources[kInput].strides}...};
  const portable::Source& initial = sources[Op::kInputs];
  ScanState state(static_cast<int32_t>(initial.shape.axis[3]));
  const Coord start = portable::coord_of(lane * state.size, initial.shape);
  for (int32_t part = 0; part < state.parts(); ++part) state.set(part, state.row(initial, start, part));

  const int64_t tokens = in[0].shape.axis[1], width = in[0].shape.axis[2] * in[0].shape.axis[3];
  float* column = out + start.axis[0] * tokens * width + lane % width;
  for (int64_t token = 0; token < tokens; ++token) {
    const Coord where{{start.axis[0], token, start.axis[1], start.axis[2]}};
    column[token * width] = hn::GetLane(op.template step<Simd>(state, where, in[kInput]...).v);
  }
  std::copy_n(state.values, state.size, out + in[0].shape.axis[0] * tokens * width + lane * state.size);
}

void scan(const ScanOp& any, const portable::Source* inputs, int64_t lane, float* out) {
  visit_op(any, [&](auto op, auto each_input) { scan_with(op, inputs, lane, out, each_input); });
}

constexpr int kPanelColumns = 2 * kLanes;

// Copies a stretch of b's rows, padded with zeros.
void pack_panel(ProductTile::Matrix b, int64_t depth, int64_t columns, float* HWY_RESTRICT panel) {
  if (columns < kPanelColumns) std::fill_n(panel, depth * kPanelColumns, 0.0f);
  for (int64_t k = 0; k < depth; ++k, panel += kPanelColumns, b.first += b.row_stride) {
    if (b.column_stride == 1 && columns == kPanelColumns) {
      hn::StoreU(hn::LoadU(df, b.first), df, panel);
      hn::StoreU(hn::LoadU(df, b.first + kLanes), df, panel + kLanes);
    } else {
      for (int64_t j = 0; j < columns; ++j) panel[j] = b.first[j * b.column_stride];
    }
  }
}

template <int kRows>
void multiply_panel(ProductTile::Matrix a, const float* panel, int64_t depth, int64_t columns, bool adds, float* out,
                    int64_t out_stride) {
  Floats sums[kRows][2];
  SKERRY_UNROLL for (int i = 0; i < kRows; ++i) sums[i][0] = sums[i][1] = hn::Zero(df);
  for (int64_t k = 0; k < depth; ++k, panel += kPanelColumns, a.first += a.column_stride) {
    const Floats left = hn::LoadU(df, panel), right = hn::LoadU(df, panel + kLanes);
    SKERRY_UNROLL for (int i = 0; i < kRows; ++i) {
      const Floats factor = hn::Set(df, a.first[i * a.row_stride]);
      sums[i][0] = hn::MulAdd(factor, left, sums[i][0]);
      sums[i][1] = hn::MulAdd(factor, right, sums[i][1]);
    }
  }
  HWY_ALIGN float block[kRows][kPanelColumns];
  SKERRY_UNROLL for (int i = 0; i < kRows; ++i) {
    hn::Store(sums[i][0], df, block[i]);
    hn::Store(sums[i][1], df, block[i] + kLanes);
  }
  for (int i = 0; i < kRows; ++i, out += out_stride) {
    for (int64_t j = 0; j < columns; j += kLanes) {
      const Floats before = adds ? hn::LoadN(df, out + j, columns - j) : hn::Zero(df);
      hn::StoreN(before + hn::Load(df, block[i] + j), df, out + j, columns - j);
    }
  }
}

void multiply_tile(const ProductTile& tile, float* panel) {
  constexpr int kRows = 6;  // twelve sums fit in every target's registers
  for (int64_t k = 0; k == 0 || k < tile.depth; k += ProductTile::kDepth) {
    const int64_t depth = std::min(ProductTile::kDepth, tile.depth - k);
    for (int64_t column = 0; column < tile.columns; column += kPanelColumns) {
      const int64_t columns = std::min<int64_t>(kPanelColumns, tile.columns - column);
      pack_panel(tile.b.from(k, column), depth, columns, panel);
      for (int64_t row = 0; row < tile.rows;) {
        const bool many = row + kRows <= tile.rows;
        (many ? multiply_panel<kRows> : multiply_panel<1>)(tile.a.from(row, k), panel, depth, columns, k > 0,
                                                           tile.out + row * tile.out_stride + column, tile.out_stride);
        row += many ? kRows : 1;
      }
    }
  }
}

}  // namespace

void add_generic(Kernels& kernels) {
  kernels.cast = cast;
  kernels.cumsum = cumsum;
  kernels.sort_keys = sort_keys;
  kernels.candidates = candidates;
  kernels.transpose = transpose;
  kernels.scan = scan;
  kernels.multiply_tile = multiply_tile;
}

}  // namespace skerry::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();
