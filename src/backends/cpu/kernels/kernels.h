// The single-threaded kernels, compiled once for each instruction set. The launchers above them share out the work.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <span>
#include <string>
#include <vector>

#include "backends/cpu/kernels/product.h"
#include "graph/portable_op.h"
#include "graph/type.h"
#include "portable/sampling.h"

namespace skerry::cpu {

inline constexpr int kMaxLanes = 16;

// A stretch of a row of an IndexStep's output, and the same stretch of the next few rows that are computed alike.
struct IndexPiece {
  static constexpr int kRows = 4;

  std::array<portable::Source, portable::kMaxInputs> inputs;
  const int64_t* row_steps;  // of each input
  portable::Coord where;
  int64_t count;
  int rows;
  float* out;
  int64_t out_stride;
};

// Each pixel along an axis of an upscaled image is a source pixel and the next, by weights. With no weight for the
// next, it is a copy. The arrays are padded to whole vectors.
struct Blends {
  std::vector<int32_t> source;
  std::vector<float> weight, next_weight;
};

// Some rows of one plane of an upscaled image.
struct UpscalePiece {
  const Blends &down, &across;
  portable::Source plane;
  int64_t first_row, rows, columns;
  float* out;
  float* room;  // for two padded rows, and then one of the plane's and a vector
};

// One pass of a row op over a piece of a row. It gives the piece's fold, or at last the piece's results. A softmax
// gives both its folds at once.
struct RowPass {
  int64_t columns;  // of the whole row
  int index = 0;
  bool finishes = false;
  bool streams = false;            // its results may bypass the caches, and then need a fence
  portable::Folds<float> folds{};  // of the earlier passes
};

// A part of a ProductStep's output.
struct ProductTile {
  static constexpr int64_t kRows = 192, kColumns = 128, kDepth = 256;
  struct Matrix {
    const float* first;
    int64_t row_stride, column_stride;

    Matrix from(int64_t row, int64_t column) const {
      return {first + row * row_stride + column * column_stride, row_stride, column_stride};
    }
  };

  Matrix a, b;
  int64_t rows, columns, depth;
  float* out;
  int64_t out_stride;
};

// One key head's part of a cache. A row is a position's head, as a file would hold it.
struct CachedRows {
  const std::byte* first;  // in page 0
  int kind;                // its type's place in kCacheTypes
  int row_bytes;
  int64_t page_stride;
};

// Queries of one sequence that share a key head. Within a page, values are rows, and keys are a vector of rows at a
// time, interleaved number by number, so that both products run along vectors.
struct QueryTile {
  static constexpr int kMaxRows = 48, kMaxSize = 512;
  static constexpr int kStride = kMaxSize + kMaxLanes;  // not a power of two, to spread rows over the cache's sets

  int rows, size;
  CachedRows keys, values;
  const int32_t* pages;
  int page_shift;
  float logit_cap;
  int32_t begin[kMaxRows], end[kMaxRows];  // the positions that each row sees; neither falls from a row to the next
  int32_t own[kMaxRows];                   // and its own, from which ALiBi's slope counts
  float slope[kMaxRows];
  const float* mask;  // or null. With one, all rows are of one token
  int mask_shift;
  alignas(64) float q[kMaxRows][kStride];  // scaled
};

// Attention before the division: sums of exp(score - largest), and of that times the values.
struct Attended {
  alignas(64) float values[QueryTile::kMaxRows][QueryTile::kStride];
  float largest[QueryTile::kMaxRows], total[QueryTile::kMaxRows];
};

struct DeltaHead;

// Every array is dense. An output may be an input itself, but not overlap one otherwise.
struct Kernels {
  std::string name;
  int lanes;  // floats in a vector

  void (*map)(const MapOp& op, const float* const* inputs, int64_t count, float* out);
  void (*map_row)(const RowOp& op, const float* const* inputs, int64_t count, float* out);
  // For one of many rows: it fetches the next ahead. Of the inputs from `varying` on, it reads only one value. Given a
  // pass, it makes only that one.
  void (*map_next_row)(const RowOp& op, const float* const* inputs, int varying, int64_t count, const RowPass* only,
                       float* out);
  void (*index)(const IndexOp& op, const IndexPiece& piece);
  void (*rotate)(portable::Rope rope, const float* table, int pairs, float* head);

  void (*cast)(Type from, const void* x, int64_t count, Type to, void* out);
  void (*cumsum)(const float* x, int64_t count, float* out);
  // Writes each portable::sort_key, and gives the first place of the least.
  int64_t (*sort_keys)(const uint32_t* x, int64_t count, bool is_integer, bool descending, uint32_t* keys);
  // Lists keys, each above its place, among which are the `wanted` least, and gives how many. It fetches values from
  // `upcoming` meanwhile.
  int64_t (*candidates)(const uint32_t* keys, int64_t count, int64_t wanted, const uint32_t* upcoming, uint64_t* out);
  // out[row][column] = x[column][row], with 32-bit elements. A part of a large output may bypass the caches.
  void (*transpose)(const uint32_t* x, int64_t x_stride, int rows, int columns, uint32_t* out, int64_t out_stride,
                    bool is_large);
  // Takes one of a ScanStep's states through all the tokens.
  void (*scan)(const ScanOp& op, const portable::Source* inputs, int64_t lane, float* out);
  // `panel` has room for kDepth rows of two vectors.
  void (*multiply_tile)(const ProductTile& tile, float* panel);

  MatmulKernel (*matmul)(Type type, int64_t tokens);  // that a matrix meets, on average
  // Writes a Product's sums, plus the residual if there is one, as `rows` of each token, `stride` apart.
  void (*store_sums)(const float* sums, int tokens, int rows, const float* residual, float* out, int64_t stride);
  // Sums rows that lie `stride` apart, each times its share, and then the residual if there is one.
  void (*mix)(const float* rows, int64_t stride, std::span<const float> shares, const float* residual, int64_t count,
              float* out);

  // Writes a head as a row of a cache, or else as one lane of a vector of keys.
  void (*store_row)(Type type, const float* head, int size, std::byte* row);
  void (*store_key)(Type type, const float* head, int size, std::byte* vector, int lane);
  void (*attend)(const QueryTile& tile, Attended& out);
  // Adds each row's share of a BlockScoresStep, for the blocks that end within the first row's positions.
  void (*score_blocks)(const QueryTile& tile, int32_t block, float* scores);
  void (*delta_net)(DeltaHead& head);

  // `scratch` has room for 2 * (count + 2 * kMaxLanes) floats.
  int32_t (*sample)(const float* logits, int32_t count, const portable::SamplingRow& row,
                    std::span<const portable::LogitAdjustment> adjustments, float* scratch);

  void (*upscale)(const UpscalePiece& piece);

  int band_rows() const { return 2 * lanes; }
};

// Those that this processor can run, best first.
std::span<const Kernels> supported_kernels();

}  // namespace skerry::cpu
