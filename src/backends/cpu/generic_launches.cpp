// The launchers of portable ops and of the other generic steps.
#include <algorithm>
#include <utility>

#include "backends/cpu/launch.h"
#include "graph/bundling.h"

namespace skerry::cpu {
namespace {

using portable::Coord;
using portable::kMaxInputs;
using portable::Source;

constexpr int64_t kStagedElements = 1024;

using Sources = std::array<Source, kMaxInputs + 1>;  // and a scan's state

Sources sources_of(const std::vector<Operand>& inputs, const Frame& frame) {
  Sources sources{};
  for (size_t i = 0; i < inputs.size(); ++i) sources[i] = input_at(frame.at<void>(inputs[i]), inputs[i]);
  return sources;
}

// Shares out a dense output, and calls piece(where, count, index, thread) on stretches that lie within one row.
template <class Piece>
void for_pieces(const Frame& frame, const Shape& out, int64_t cost, int64_t longest, const Piece& piece) {
  const Coord shape = out.padded(1);
  frame.for_ranges(out.elements(), cost, [&](int64_t begin, int64_t end, int thread) {
    Coord where = portable::coord_of(begin, shape);
    for (int64_t count = 0; begin < end; begin += count) {
      count = std::min({end - begin, shape.axis[3] - where.axis[3], longest});
      piece(where, count, begin, thread);
      where.axis[3] += count;
      for (int axis = 3; axis > 0 && where.axis[axis] == shape.axis[axis]; --axis) {
        where.axis[axis] = 0;
        ++where.axis[axis - 1];
      }
    }
  });
}

template <class T>
void gather(const T* first, int64_t stride, int64_t count, T* __restrict out) {
  if (stride == 1) {
    std::copy_n(first, count, out);
  } else if (stride == 0) {
    std::fill_n(out, count, *first);
  } else {
    for (int64_t i = 0; i < count; ++i) out[i] = first[i * stride];
  }
}

// Kernels see only dense arrays, so any other stretch of a row is first copied to `room`.
template <class T>
const T* staged(const Source& input, Coord where, int64_t count, T* room) {
  if (input.strides.axis[3] == 1) return input.address<T>(where);
  if (count > 0) gather(input.address<T>(where), input.strides.axis[3], count, room);
  return room;
}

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
  static constexpr int64_t kTileRows = 64, kTileColumns = 128, kTileStride = kTileColumns + kMaxLanes;
  static constexpr size_t kThreadBytes = kMaxInputs * kTileRows * kTileStride * sizeof(float);

  Elementwise(std::vector<Operand> inputs, Operand out) : inputs_(std::move(inputs)), out_(std::move(out)) {
    merge_axes(inputs_, out_);
    tiled_ = bring_dense_axis_near(inputs_, out_);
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
      for (size_t i = 0; i < inputs_.size(); ++i) {
        if (!transposes(i)) continue;
        frame.kernels.transpose(in[i].address<uint32_t>(where), in[i].strides.axis[3], height, width,
                                reinterpret_cast<uint32_t*>(room(i)), kTileStride);
      }
      for (int row = 0; row < height; ++row, ++where.axis[2]) {
        const T* rows[kMaxInputs];
        for (size_t i = 0; i < inputs_.size(); ++i) {
          rows[i] = transposes(i) ? room(i) + row * kTileStride : staged(in[i], where, width, room(i));
        }
        apply(rows, width, frame.at<std::byte>(out_) + portable::offset_of(where, strides) * out_bytes);
      }
    });
  }

  std::vector<Operand> inputs_;
  Operand out_;
  bool tiled_;
};

// Attention's kernel turns whole heads.
void rotate_heads(const IndexStep& step, const Frame& frame) {
  const Sources in = sources_of(step.inputs, frame);
  const int64_t size = step.out.shape[2], heads = step.out.shape[1];
  frame.for_ranges(step.out.shape.rows(), size, [&](int64_t begin, int64_t end, int) {
    for (int64_t row = begin; row < end; ++row) {
      float* head = frame.at(step.out) + row * size;
      gather(in[0].address<float>({{0, row / heads, row % heads, 0}}), in[0].strides.axis[3], size, head);
      frame.kernels.rotate(std::get<portable::Rope>(step.op), in[1].address<float>({{0, row / heads, 0, 0}}),
                           static_cast<int>(in[1].shape.axis[2]), head);
    }
  });
}

void sort_row(const SortStep& step, const uint32_t* x, const Frame& frame, uint64_t* entries, int32_t* out) {
  const int64_t width = step.inputs[0].shape[-1], count = step.out.shape[-1];
  auto* keys = reinterpret_cast<uint32_t*>(entries + width);
  const int64_t first = frame.kernels.sort_keys(x, width, step.inputs[0].type == Type::I32, step.op.descending, keys);
  *out = static_cast<int32_t>(first);
  if (count == 1) return;

  const int64_t held = frame.kernels.candidates(keys, width, count, x + width, entries);
  if (held > 4 * count) std::nth_element(entries, entries + count - 1, entries + held);
  std::sort(entries, entries + (held > 4 * count ? count : held));
  std::transform(entries, entries + count, out, [](uint64_t entry) { return static_cast<int32_t>(entry); });
}

}  // namespace

Launch make_launch(const MapStep& step, const Machine&) {
  const auto run = [op = step.op, work = Elementwise(step.inputs, step.out)](const Frame& frame) {
    work.run<float>(frame, [&](const float* const* rows, int64_t count, std::byte* out) {
      frame.kernels.map(op, rows, count, reinterpret_cast<float*>(out));
    });
  };
  return {.run = run, .thread_bytes = Elementwise::kThreadBytes};
}

Launch make_launch(const CastStep& step, const Machine&) {
  const Type from = step.inputs[0].type, to = step.out.type;
  const auto run = [from, to, work = Elementwise(step.inputs, step.out)](const Frame& frame) {
    const auto cast = [&](const auto* rows, int64_t count, std::byte* out) {
      frame.kernels.cast(from, rows[0], count, to, out);
    };
    byte_size(from, 1) == 2 ? work.run<uint16_t>(frame, cast) : work.run<uint32_t>(frame, cast);
  };
  return {.run = run, .thread_bytes = Elementwise::kThreadBytes};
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

Launch make_launch(const IndexStep& step, const Machine&) {
  if (std::holds_alternative<portable::Rope>(step.op) &&
      step.inputs[1].strides == dense_strides(step.inputs[1].shape)) {
    return {[step](const Frame& frame) { rotate_heads(step, frame); }};
  }
  const BundledAxis bundled = bundled_axis(step, IndexPiece::kRows);
  const Coord strides = step.out.strides.padded(0);
  Coord shape = step.out.shape.padded(1);
  const int64_t bundle = bundled.along.count > 1 ? IndexPiece::kRows : 1, size = shape.axis[bundled.axis];
  shape.axis[bundled.axis] = divide_up(size, bundle);
  return {[=](const Frame& frame) {
    constexpr int64_t kCost = 4;
    IndexPiece shared{.row_steps = bundled.along.steps, .out_stride = strides.axis[bundled.axis]};
    std::copy_n(sources_of(step.inputs, frame).begin(), kMaxInputs, shared.inputs.begin());
    for_pieces(frame, Shape(shape.axis), kCost, INT64_MAX, [&](Coord where, int64_t count, int64_t, int) {
      IndexPiece piece = shared;
      piece.rows = std::min(bundle, size - (where.axis[bundled.axis] *= bundle));
      piece.where = where;
      piece.count = count;
      piece.out = frame.at(step.out) + portable::offset_of(where, strides);
      frame.kernels.index(step.op, piece);
    });
  }};
}

Launch make_launch(const RowStep& step, const Machine&) {
  const int64_t columns = step.inputs[0].shape[-1];
  const int varying = varying_inputs(step);
  const auto run = [=](const Frame& frame) {
    const Sources in = sources_of(step.inputs, frame);
    frame.for_ranges(step.out.shape.rows(), columns, [&](int64_t begin, int64_t end, int thread) {
      const float *rows[kMaxInputs], *sources[kMaxInputs] = {};
      for (int64_t row = begin; row < end; ++row) {
        rows[0] = frame.at(step.inputs[0]) + row * columns;
        for (size_t i = 1; i < step.inputs.size(); ++i) {
          const Coord where = portable::coord_of(row * columns, in[0].shape);
          if (std::exchange(sources[i], in[i].address<float>(where)) == in[i].address<float>(where)) continue;
          rows[i] = std::cmp_less(i, varying)
                        ? staged(in[i], where, columns, frame.thread_memory(thread) + (i - 1) * columns)
                        : sources[i];
        }
        frame.kernels.map_next_row(step.op, rows, varying, columns, frame.at(step.out) + row * step.out.shape[-1]);
      }
    });
  };
  return {.run = run, .thread_bytes = (varying - 1) * columns * sizeof(float)};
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

Launch make_launch(const CumsumStep& step, const Machine&) {
  return {[step](const Frame& frame) {
    const int64_t columns = step.out.shape[-1];
    frame.for_ranges(step.out.shape.rows(), columns, [&](int64_t begin, int64_t end, int) {
      for (int64_t start = begin * columns; start < end * columns; start += columns) {
        frame.kernels.cumsum(frame.at(step.inputs[0]) + start, columns, frame.at(step.out) + start);
      }
    });
  }};
}

Launch make_launch(const SortStep& step, const Machine&) {
  const int64_t width = step.inputs[0].shape[-1];
  const auto run = [=](const Frame& frame) {
    frame.for_ranges(step.out.shape.rows(), width, [&](int64_t begin, int64_t end, int thread) {
      for (int64_t row = begin; row < end; ++row) {
        sort_row(step, frame.at<uint32_t>(step.inputs[0]) + row * width, frame, frame.thread_memory<uint64_t>(thread),
                 frame.at<int32_t>(step.out) + row * step.out.shape[-1]);
      }
    });
  };
  return {.run = run, .thread_bytes = width * (sizeof(uint64_t) + sizeof(uint32_t))};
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
