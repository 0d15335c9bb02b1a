// The launchers of maps, casts, moves, scans and products of computed tensors.
#include <algorithm>
#include <utility>

#include "backends/cpu/pieces.h"

namespace skerry::cpu {
namespace {

constexpr int64_t kStagedElements = 1024;

template <class Op, class... In>
void move_piece(const Op& op, Coord where, int64_t count, bool is_integer, uint32_t* out, const In&... inputs) {
  for (const uint32_t* end = out + count; out < end; out += count, where.axis[3] += count) {
    const portable::Run run = op.from(where, inputs...);
    const uint32_t fill = portable::fill_bits(run, is_integer);
    count = std::min<int64_t>(run.count, end - out);
    gather(run.first != nullptr ? run.first : &fill, run.stride, count, out);
  }
}

// The launcher of maps and casts. Each calls apply(rows, count, out) on dense stretches of its inputs.
class Elementwise {
 public:
  static constexpr int64_t kTileRows = 128, kTileColumns = 256, kTileStride = kTileColumns + kMaxLanes;

  Elementwise(std::vector<Operand> inputs, Operand out, bool copies)
      : inputs_(std::move(inputs)), out_(std::move(out)), copies_(copies) {
    merge_axes(inputs_, out_);
    tiled_ = bring_dense_axis_near(inputs_, out_);
  }

  size_t thread_bytes() const {
    return inputs_.size() * (tiled_ ? kTileRows * kTileStride : kStagedElements) * sizeof(float);
  }

  template <class T, class Apply>
  void run(const Frame& frame, const Apply& apply) const {
    const Sources in = sources_of(inputs_, frame);
    if (tiled_) return by_tiles<T>(frame, in, apply);
    const size_t out_bytes = byte_size(out_.type, 1);
    for_pieces(frame, out_.shape, 1, kStagedElements, [&](Coord where, int64_t count, int64_t index, int thread) {
      const T* rows[kMaxInputs];
      for (size_t i = 0; i < inputs_.size(); ++i) {
        rows[i] = staged(in[i], where, count, frame.thread_memory<T>(thread) + i * kStagedElements);
      }
      apply(rows, count, frame.at<std::byte>(out_) + index * out_bytes);
    });
  }

 private:
  // An input that is dense down the rows is transposed a tile at a time, so that each line of it is read once.
  template <class T, class Apply>
  void by_tiles(const Frame& frame, const Sources& in, const Apply& apply) const {
    const Shape& shape = out_.shape;
    const Shape tiles{shape[0], shape[1], divide_up(shape[2], kTileRows), divide_up(shape[3], kTileColumns)};
    const Coord strides = out_.strides.padded(0);
    const size_t out_bytes = byte_size(out_.type, 1);
    const int64_t cost = std::min(shape[2], kTileRows) * std::min(shape[3], kTileColumns);
    for_pieces(frame, tiles, cost, 1, [&](Coord where, int64_t, int64_t, int thread) {
      const int height = std::min(kTileRows, shape[2] - (where.axis[2] *= kTileRows));
      const int width = std::min(kTileColumns, shape[3] - (where.axis[3] *= kTileColumns));
      const auto room = [&](size_t i) { return frame.thread_memory<T>(thread) + i * kTileRows * kTileStride; };
      const auto transposes = [&](size_t i) { return sizeof(T) == 4 && in[i].strides.axis[2] == 1; };
      if (copies_ && transposes(0)) {
        return frame.kernels.transpose(in[0].address<uint32_t>(where), in[0].strides.axis[3], height, width,
                                       frame.at<uint32_t>(out_) + portable::offset_of(where, strides), strides.axis[2],
                                       shape.elements() >= kLargeElements);
      }
      for (size_t i = 0; i < inputs_.size(); ++i) {
        if (!transposes(i)) continue;
        frame.kernels.transpose(in[i].address<uint32_t>(where), in[i].strides.axis[3], height, width,
                                reinterpret_cast<uint32_t*>(room(i)), kTileStride, false);
      }
      for (int row = 0; row < height; ++row, ++where.axis[2]) {
        const T* rows[kMaxInputs];
        for (size_t i = 0; i < inputs_.size(); ++i) {
          rows[i] = transposes(i) ? room(i) + row * kTileStride : staged(in[i], where, width, room(i));
        }
        std::byte* out = frame.at<std::byte>(out_) + portable::offset_of(where, strides) * out_bytes;
        // The tile's rows lie too far apart for the processor to see the pattern.
        constexpr int64_t kRowsAhead = 4, kCacheLine = 64;
        const std::byte* later = out + kRowsAhead * strides.axis[2] * out_bytes;
        for (size_t i = 0; i < width * out_bytes; i += kCacheLine) __builtin_prefetch(later + i, 1);
        apply(rows, width, out);
      }
    });
  }

  std::vector<Operand> inputs_;
  Operand out_;
  bool copies_, tiled_;
};

}  // namespace

Launch make_launch(const MapStep& step, const Machine&) {
  const Elementwise work(step.inputs, step.out, std::holds_alternative<portable::Copy>(step.op));
  const auto run = [op = step.op, work](const Frame& frame) {
    work.run<float>(frame, [&](const float* const* rows, int64_t count, std::byte* out) {
      frame.kernels.map(op, rows, count, reinterpret_cast<float*>(out));
    });
  };
  return {.run = run, .thread_bytes = work.thread_bytes()};
}

Launch make_launch(const CastStep& step, const Machine&) {
  const Type from = step.inputs[0].type, to = step.out.type;
  const Elementwise work(step.inputs, step.out, from == to);
  const auto run = [from, to, work](const Frame& frame) {
    const auto cast = [&](const auto* rows, int64_t count, std::byte* out) {
      frame.kernels.cast(from, rows[0], count, to, out);
    };
    byte_size(from, 1) == 2 ? work.run<uint16_t>(frame, cast) : work.run<uint32_t>(frame, cast);
  };
  return {.run = run, .thread_bytes = work.thread_bytes()};
}

Launch make_launch(const MoveStep& step, const Machine&) {
  return {[step](const Frame& frame) {
    const Sources in = sources_of(step.inputs, frame);
    for_pieces(frame, step.out.shape, 1, INT64_MAX, [&](Coord where, int64_t count, int64_t index, int) {
      visit_op(step.op, [&]<size_t... kInput>(const auto& op, std::index_sequence<kInput...>) {
        move_piece(op, where, count, step.out.type == Type::I32, frame.at<uint32_t>(step.out) + index, in[kInput]...);
      });
    });
  }};
}

Launch make_launch(const ScanStep& step, const Machine&) {
  return {[step](const Frame& frame) {
    const Sources in = sources_of(step.inputs, frame);
    const Shape& states = step.inputs.back().shape;
    frame.for_ranges(states.rows(), (step.inputs[0].shape[1] + 1) * states[3], [&](int64_t begin, int64_t end, int) {
      for (int64_t lane = begin; lane < end; ++lane) frame.kernels.scan(step.op, in.data(), lane, frame.at(step.out));
    });
  }};
}

Launch make_launch(const ProductStep& step, const Machine&) {
  const auto run = [step](const Frame& frame) {
    const Sources in = sources_of(step.inputs, frame);
    const Coord shape = step.out.shape.padded(1), strides = step.out.strides.padded(0);
    const Coord tiles{{shape.axis[0], shape.axis[1], divide_up(shape.axis[2], ProductTile::kRows),
                       divide_up(shape.axis[3], ProductTile::kColumns)}};
    frame.for_each(tiles.axis[0] * tiles.axis[1] * tiles.axis[2] * tiles.axis[3], [&](int64_t task, int thread) {
      const Coord tile = portable::coord_of(task, tiles);
      const auto [outer, inner, down, across] = tile.axis;
      const int64_t row = down * ProductTile::kRows, column = across * ProductTile::kColumns;
      frame.kernels.multiply_tile(
          {.a = {in[0].address<float>({{outer, inner, row, 0}}), in[0].strides.axis[2], in[0].strides.axis[3]},
           .b = {in[1].address<float>({{outer, inner, 0, column}}), in[1].strides.axis[2], in[1].strides.axis[3]},
           .rows = std::min(ProductTile::kRows, shape.axis[2] - row),
           .columns = std::min(ProductTile::kColumns, shape.axis[3] - column),
           .depth = in[0].shape.axis[3],
           .out = frame.at(step.out) + portable::offset_of({{outer, inner, row, column}}, strides),
           .out_stride = shape.axis[3]},
          frame.thread_memory(thread));
    });
  };
  return {.run = run, .thread_bytes = ProductTile::kDepth * 2 * kMaxLanes * sizeof(float)};
}

}  // namespace skerry::cpu
