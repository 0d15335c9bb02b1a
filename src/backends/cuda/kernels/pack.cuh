// Moves weights into the layout of packed_layout.h. A Source reads them: it is made of (job, matrix, row, column) for a
// run of 32 weights, and gives header() and code(i), or for a float type value(i), or with a grid grid_block().
#pragma once

#include "backends/cuda/kernels/reduce.cuh"
#include "backends/cuda/kernels/runs.cuh"
#include "backends/cuda/loader.h"
#include "base/math.h"

namespace skerry::cuda {

// Where the float of (row in its tile, column) lies in a tile.
template <class Format>
SKERRY_DEVICE size_t float_offset(int row, int column) {
  using U = Unit<Format>;
  const int byte = U::float_index(row, column % 32) * sizeof(typename Format::Block), word = byte / 4;
  const size_t unit = column / kSpanColumns * 2 + word / U::kWords;
  return unit * U::kBytes + U::word_offset(row / 2 * 4 + column / 32 % 4, word % U::kWords) + byte % 4;
}

// Only the first `count` weights of the run exist.
template <class Form, class Source>
SKERRY_DEVICE float pack_float_run(const Source& source, int row, int column, int count, unsigned char* tile) {
  float largest = 0;
  for (int i = 0; i < 32; ++i) {
    const auto value = i < count ? source.value(i) : typename Form::Block{};
    *reinterpret_cast<typename Form::Block*>(tile + float_offset<Form>(row, column + i)) = value;
    if (isfinite(Form::value(value))) largest = fmaxf(largest, fabsf(Form::value(value)));
  }
  return largest;
}

// An offset is not multiplied by 2^24 on its way to f16, so it has more room.
SKERRY_DEVICE float size_of(const portable::Scales& s) {
  const float size = fmaxf(fabsf(s.unit * s.scale), fabsf(s.min_unit * s.min) * 0x1p-18f);
  return isfinite(size) ? size : 0;
}

template <class Form, class Source>
SKERRY_DEVICE void pack_codes(const Source& source, int row, int column, int count, unsigned char* unit) {
  using U = Unit<Form>;
  constexpr int kBits = Form::kBits;
  uint32_t words[kBits] = {};
  if (count > 0) {
#pragma unroll
    for (int i = 0; i < 32; ++i) {
      const uint32_t code = source.code(i);
#pragma unroll
      for (int b = 0; b < kBits; ++b) words[U::code_bit(i, b) / 32] |= (code >> b & 1) << U::code_bit(i, b) % 32;
    }
  }
  unsigned char* slice = unit + U::slice_offset(column % U::kColumns / kSpanColumns);
#pragma unroll
  for (int i = 0; i < kBits; ++i) {
    *reinterpret_cast<uint32_t*>(slice + U::word_offset(row / 2 * 4 + column / 32 % 4, row % 2 * kBits + i)) = words[i];
  }
}

// The thread of an even row takes the next row's codes too.
template <class Source>
SKERRY_DEVICE void pack_ternary_codes(const Source& source, int row, int column, int count, unsigned char* unit) {
  using U = Unit<Ternary>;
  uint32_t quads[2 * kRunQuads] = {};
#pragma unroll
  for (int i = 0; i < 32; ++i) quads[2 * quad_of(i)] |= (count > 0 ? source.code(i) : 0) << 8 * byte_of(i);
#pragma unroll
  for (int i = 0; i < 2 * kRunQuads; i += 2) quads[i + 1] = __shfl_down_sync(kAllLanes, quads[i], 4);
  if (row % 2 != 0) return;
  const TernaryQuads packed = TernaryQuads::of(quads);
  const int slice = column % U::kColumns / kSpanColumns, lane = row / 2 * 4 + column / 32 % 4;
  for (int i = 0; i < U::kWords; ++i)
    *reinterpret_cast<uint32_t*>(unit + U::slice_offset(slice) + U::word_offset(lane, i)) = packed.words[i];
  unit[U::kSliceBytes + TernaryQuads::last_offset(slice, lane)] = packed.last;
}

template <class Form, class Source>
SKERRY_DEVICE float pack_quantised_run(const Source& source, int row, int column, int count, unsigned char* tile,
                                       bool wants_largest) {
  using U = Unit<Form>;
  unsigned char* unit = tile + static_cast<size_t>(column / U::kColumns) * U::kBytes;
  if constexpr (kIsTernary<Form>) {
    pack_ternary_codes(source, row, column, count, unit);
  } else {
    pack_codes<Form>(source, row, column, count, unit);
  }
  if (column % Form::kWeights != 0) return 0;

  typename Form::Header header{};
  if (count > 0) header = source.header();
  reinterpret_cast<typename Form::Header*>(unit + U::kSliceBytes)[U::header_index(row, column % U::kColumns)] = header;
  float largest = 0;
  for (int group = 0; wants_largest && group < Form::kWeights / Form::kGroup; ++group)
    largest = fmaxf(largest, size_of(Form::scales(header, group)));
  return largest;
}

// The thread of a block's first run takes all of it.
template <class Form, class Source>
SKERRY_DEVICE float pack_grid_block(const Source& source, int row, int column, int count, unsigned char* tile) {
  using U = Unit<Form>;
  using Block = GridBlock<Form>;
  if (column % Form::kWeights != 0) return 0;
  const Block block = count > 0 ? source.grid_block() : Block{};
  unsigned char* unit = tile + static_cast<size_t>(column / U::kColumns) * U::kBytes;
  float largest = 0;
#pragma unroll
  for (int run = 0; run < Block::kRuns; ++run) {
    const auto words = GridRun<Form>::of(block, run);
    for (int i = 0; i < Block::kOwnWords; ++i) {
      const int offset =
          U::slice_offset(run / 4) + U::word_offset(row / 2 * 4 + run % 4, row % 2 * Block::kOwnWords + i);
      *reinterpret_cast<uint32_t*>(unit + offset) = words.own[i];
    }
    for (int group = 0; group < Block::kRunGroups; ++group) largest = fmaxf(largest, size_of(words.scales(group)));
  }
  auto* shared = reinterpret_cast<uint32_t*>(unit + U::kSliceBytes);
  for (int i = 0; i < Block::kSharedWords; ++i) shared[i * kTileRows + row] = block.words[Block::kFirstShared + i];
  if (Block::kUnitBytes > 0) reinterpret_cast<uint16_t*>(shared + Block::kSharedWords * kTileRows)[row] = block.unit;
  return largest;
}

// A block for each span of each tile, and a thread for each run.
template <class Form, class Source>
__global__ void pack(PackJob job) {
  const int spans = divide_up(job.columns, kSpanColumns), tiles = divide_up(job.rows, kTileRows);
  const int tile = blockIdx.x / spans, row = threadIdx.x / 4, source_row = tile % tiles * kTileRows + row;
  const int column = blockIdx.x % spans * kSpanColumns + threadIdx.x % 4 * 32;
  const int count = source_row < job.rows ? job.columns - column : 0;
  const Source source(job, tile / tiles, source_row, column);
  const uint32_t place = job.choices == nullptr ? tile / tiles : job.choices[tile / tiles];
  if (job.choices != nullptr && place >= job.experts) return;
  auto* packed = reinterpret_cast<unsigned char*>(job.tiles) + (size_t{place} * tiles + tile % tiles) * job.tile_bytes;
  float largest;
  if constexpr (OnGrid<Form>) {
    largest = pack_grid_block<Form>(source, row, column, count, packed);
  } else if constexpr (Form::kQuantised) {
    largest = pack_quantised_run<Form>(source, row, column, count, packed, job.largest != nullptr);
  } else {
    largest = pack_float_run<Form>(source, row, column, count, packed);
  }
  if (job.largest == nullptr) return;
  largest = warp_reduce(largest, Max{});
  if (lane_index() == 0 && largest > *job.largest)
    atomicMax(reinterpret_cast<int*>(job.largest), __float_as_int(largest));
}

inline void launch_pack(void (*kernel)(PackJob), const PackJob& job, cudaStream_t stream) {
  const int64_t blocks = int64_t{job.matrices} * divide_up(job.rows, kTileRows) * divide_up(job.columns, kSpanColumns);
  if (blocks > 0) kernel<<<blocks, kTileRows * 4, 0, stream>>>(job);
  check(cudaGetLastError(), "packing weights");
}

}  // namespace skerry::cuda
