// Packs matrices that come in the file's layout, and reads single rows back out of packed ones.
#include "backends/cuda/kernels/pack.cuh"
#include "backends/cuda/lowering.h"

namespace skerry::cuda {
namespace {

template <class Format>
class FileRun {
 public:
  static constexpr int kWeights = Format::Form::kWeights;

  SKERRY_DEVICE FileRun(const PackJob& job, int matrix, int row, int column)
      : block_(reinterpret_cast<const typename Format::Block*>(job.source) +
               (int64_t{matrix} * job.rows + row) * (job.columns / kWeights) + column / kWeights),
        first_(column % kWeights) {}

  SKERRY_DEVICE auto value(int i) const { return block_[i]; }
  SKERRY_DEVICE int code(int i) const { return Format::code(*block_, first_ + i); }
  SKERRY_DEVICE auto header() const { return Format::header(*block_); }
  SKERRY_DEVICE auto grid_block() const { return GridBlock<typename Format::Form>::template of<Format>(*block_); }

 private:
  const typename Format::Block* block_;
  int first_;
};

template <class Form>
SKERRY_DEVICE int packed_code(const unsigned char* unit, int row, int column) {
  using U = Unit<Form>;
  const int slice = column / kSpanColumns, lane = row / 2 * 4 + column / 32 % 4, i = column % 32;
  const unsigned char* codes = unit + U::slice_offset(slice);
  if constexpr (kIsTernary<Form>) {
    TernaryQuads quads;
    quads.load(codes, unit + U::kSliceBytes, slice, lane);
    return quads.quad(row % 2, quad_of(i)) >> 8 * byte_of(i) & 255;
  } else {
    int code = 0;
#pragma unroll
    for (int b = 0; b < Form::kBits; ++b) {
      const int bit = U::code_bit(i, b), offset = U::word_offset(lane, row % 2 * Form::kBits + bit / 32);
      code |= (*reinterpret_cast<const uint32_t*>(codes + offset) >> bit % 32 & 1) << b;
    }
    return code;
  }
}

template <class Form>
SKERRY_DEVICE float packed_weight(const unsigned char* tile, int row, int column) {
  using U = Unit<Form>;
  if constexpr (OnGrid<Form>) {
    const unsigned char* unit = tile + static_cast<size_t>(column / U::kColumns) * U::kBytes;
    const int slice = column % U::kColumns / kSpanColumns;
    GridRun<Form> runs[2];
    load_grid_runs(unit + U::slice_offset(slice), unit + U::kSliceBytes, slice, row / 2 * 4 + column / 32 % 4, runs);
    return runs[row % 2].weight(column % 32);
  } else if constexpr (Form::kQuantised) {
    const unsigned char* unit = tile + static_cast<size_t>(column / U::kColumns) * U::kBytes;
    const auto* headers = reinterpret_cast<const typename Form::Header*>(unit + U::kSliceBytes);
    const auto scales =
        Form::scales(headers[U::header_index(row, column % U::kColumns)], column % Form::kWeights / Form::kGroup);
    return Form::weight(scales, packed_code<Form>(unit, row, column % U::kColumns));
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
      value = packed_weight<KeptForm<Format>>(p.table + row / kTileRows * p.tile_bytes, row % kTileRows, column);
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
  const auto kernel =
      visit_format(job.type, []<class Format>(Format) { return &pack<KeptForm<Format>, FileRun<Format>>; });
  launch_pack(kernel, job, stream);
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
