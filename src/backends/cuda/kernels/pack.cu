// Moves weights into the layout of packed_layout.h, and reads single rows back out of it.
#include "backends/cuda/kernels/reduce.cuh"
#include "backends/cuda/kernels/unpack.cuh"
#include "backends/cuda/loader.h"
#include "backends/cuda/lowering.h"
#include "base/math.h"

namespace skerry::cuda {
namespace {

// Where the float of (row in its tile, column) lies in a tile.
template <class Format>
SKERRY_DEVICE size_t float_offset(int row, int column) {
  using U = Unit<Format>;
  const int byte = U::float_index(row, column % 32) * sizeof(typename Format::Block), word = byte / 4;
  const size_t unit = column / kSpanColumns * 2 + word / U::kWords;
  return unit * U::kBytes + U::word_offset(row / 2 * 4 + column / 32 % 4, word % U::kWords) + byte % 4;
}

template <class Format>
SKERRY_DEVICE float pack_float_run(const typename Format::Block* source, int row, int column, int columns,
                                   unsigned char* tile) {
  float largest = 0;
  for (int i = column; i < column + 32; ++i) {
    const auto value = source != nullptr && i < columns ? source[i] : typename Format::Block{};
    *reinterpret_cast<typename Format::Block*>(tile + float_offset<Format>(row, i)) = value;
    if (isfinite(Format::value(value))) largest = fmaxf(largest, fabsf(Format::value(value)));
  }
  return largest;
}

template <class Format>
SKERRY_DEVICE float pack_quantised_run(const typename Format::Block* source, int row, int column, int columns,
                                       unsigned char* tile) {
  using Form = typename Format::Form;
  using U = Unit<Form>;
  constexpr int kBits = Form::kBits;
  typename Form::Header header{};
  uint32_t words[kBits] = {};
  const int first = column % Form::kWeights;
  if (source != nullptr && column < columns) {
    const auto& block = source[column / Form::kWeights];
    header = Format::header(block);
#pragma unroll
    for (int i = 0; i < 32; ++i) {
      const uint32_t code = Format::code(block, first + i);
#pragma unroll
      for (int b = 0; b < kBits; ++b) words[U::code_bit(i, b) / 32] |= (code >> b & 1) << U::code_bit(i, b) % 32;
    }
  }

  unsigned char* unit = tile + static_cast<size_t>(column / U::kColumns) * U::kBytes;
  unsigned char* slice = unit + U::slice_offset(column % U::kColumns / kSpanColumns);
#pragma unroll
  for (int i = 0; i < kBits; ++i) {
    *reinterpret_cast<uint32_t*>(slice + U::word_offset(row / 2 * 4 + column / 32 % 4, row % 2 * kBits + i)) = words[i];
  }
  auto* headers = reinterpret_cast<typename Form::Header*>(unit + U::kSliceBytes);
  if (first == 0) headers[U::header_index(row, column % U::kColumns)] = header;

  float largest = 0;
  for (int group = first / Form::kGroup; group < (first + 32) / Form::kGroup; ++group) {
    const portable::Scales s = Form::scales(header, group);
    // An offset is not multiplied by 2^24 on its way to f16, so it has more room.
    const float size = fmaxf(fabsf(s.unit * s.scale), fabsf(s.min_unit * s.min) * 0x1p-18f);
    if (isfinite(size)) largest = fmaxf(largest, size);
  }
  return largest;
}

// A block for each span of each tile, and a thread for each run of 32 weights.
template <class Format>
__global__ void pack(PackJob job) {
  const int spans = divide_up(job.columns, kSpanColumns), tile = blockIdx.x / spans;
  const int row = threadIdx.x / 4, column = blockIdx.x % spans * kSpanColumns + threadIdx.x % 4 * 32;
  const int64_t source_row = tile * kTileRows + row;
  const auto* blocks = reinterpret_cast<const typename Format::Block*>(job.source);
  const auto* source = source_row < job.rows ? blocks + source_row * (job.columns / Format::Form::kWeights) : nullptr;
  auto* packed = reinterpret_cast<unsigned char*>(job.tiles) + static_cast<size_t>(tile) * job.tile_bytes;
  float largest;
  if constexpr (Format::Form::kQuantised) {
    largest = pack_quantised_run<Format>(source, row, column, job.columns, packed);
  } else {
    largest = pack_float_run<Format>(source, row, column, job.columns, packed);
  }
  largest = warp_reduce(largest, Max{});
  if (lane_index() == 0 && largest > *job.largest)
    atomicMax(reinterpret_cast<int*>(job.largest), __float_as_int(largest));
}

template <class Form>
SKERRY_DEVICE float packed_weight(const unsigned char* tile, int row, int column) {
  using U = Unit<Form>;
  if constexpr (Form::kQuantised) {
    const unsigned char* unit = tile + static_cast<size_t>(column / U::kColumns) * U::kBytes;
    const unsigned char* slice = unit + U::slice_offset(column % U::kColumns / kSpanColumns);
    int code = 0;
#pragma unroll
    for (int b = 0; b < Form::kBits; ++b) {
      const int bit = U::code_bit(column % 32, b);
      const int offset = U::word_offset(row / 2 * 4 + column / 32 % 4, row % 2 * Form::kBits + bit / 32);
      code |= (*reinterpret_cast<const uint32_t*>(slice + offset) >> bit % 32 & 1) << b;
    }
    const auto* headers = reinterpret_cast<const typename Form::Header*>(unit + U::kSliceBytes);
    const auto scales =
        Form::scales(headers[U::header_index(row, column % U::kColumns)], column % Form::kWeights / Form::kGroup);
    return Form::weight(scales, code);
  } else {
    return Form::value(*reinterpret_cast<const typename Form::Block*>(tile + float_offset<Form>(row, column)));
  }
}

struct GetRows {
  const unsigned char* table;
  const int32_t* indices;
  float* out;
  int64_t rows, columns;
  int32_t tile_bytes;  // 0 for a table in the file's layout
};

constexpr int kGetRowsThreads = 256;

template <class Format>
__global__ void get_rows(GetRows p) {
  follow_previous_kernel();
  const int64_t row = p.indices[blockIdx.x];
  for (int64_t column = blockIdx.y * kGetRowsThreads + threadIdx.x; column < p.columns;
       column += gridDim.y * kGetRowsThreads) {
    float value = 0;
    if (row >= 0 && row < p.rows && p.tile_bytes > 0) {
      value = packed_weight<typename Format::Form>(p.table + row / kTileRows * p.tile_bytes, row % kTileRows, column);
    } else if (row >= 0 && row < p.rows) {
      const auto* blocks = reinterpret_cast<const typename Format::Block*>(p.table);
      value = portable::unpack<Format>(blocks[(row * p.columns + column) / Format::Form::kWeights],
                                       column % Format::Form::kWeights);
    }
    p.out[blockIdx.x * p.columns + column] = value;
  }
}

}  // namespace

void pack_rows(const PackJob& job, cudaStream_t stream) {
  const int blocks = divide_up(job.rows, kTileRows) * divide_up(job.columns, kSpanColumns);
  const auto kernel = visit_format(job.type, []<class Format>(Format) { return &pack<Format>; });
  kernel<<<blocks, kTileRows * 4, 0, stream>>>(job);
  check(cudaGetLastError(), "packing weights");
}

void lower(const GetRowsStep& step, Lowering& lowering) {
  const bool packed = step.table.variable && step.table.variable->use == Use::matmul;
  const GetRows argument{lowering.address<unsigned char>(step.table),
                         lowering.address<int32_t>(step.indices),
                         lowering.address<float>(step.out),
                         step.table.shape[0],
                         step.table.shape[1],
                         packed ? lowering.matrix(step.table).tile_bytes : 0};
  const int64_t count = step.out.shape[0], to_fill_the_card = divide_up(8 * lowering.card().multiprocessors, count);
  const dim3 grid(count, std::min(divide_up(argument.columns, kGetRowsThreads), to_fill_the_card));
  const auto kernel = visit_format(step.table.type, []<class Format>(Format) { return &get_rows<Format>; });
  lowering.launch(kernel, {grid, kGetRowsThreads}, argument);
}

int kernel_code_version() {
  cudaFuncAttributes attributes{};
  check(cudaFuncGetAttributes(&attributes, get_rows<portable::F32>), "loading kernels for this GPU");
  return attributes.ptxVersion;
}

}  // namespace skerry::cuda
