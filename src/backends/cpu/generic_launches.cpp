// The launchers of portable ops and of the other generic steps.
#include <algorithm>
#include <utility>

#include "backends/cpu/launch.h"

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

// All is passed by value, so that the compiler lifts out of the loop what is the same along a row.
template <class Op, class... In>
void index_piece(const Op op, Coord where, int64_t count, float* __restrict out, const In... inputs) {
  for (int64_t i = 0; i < count; ++i, ++where.axis[3]) out[i] = op.template at<float>(where, inputs...);
}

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

  // Whenever the candidates fill their room, all but the best are dropped, and the bar for new ones rises.
  const int64_t room = std::min(width, 4 * count + 64);
  int64_t held = 0;
  uint64_t bar = UINT64_MAX;
  const auto keep_best = [&] {
    std::nth_element(entries, entries + count - 1, entries + held);
    held = count;
    bar = entries[count - 1] >> 32;
  };
  for (int64_t i = 0; i < width; ++i) {
    if (keys[i] >= bar) continue;
    entries[held++] = uint64_t{keys[i]} << 32 | i;
    if (held == room) keep_best();
  }
  if (held > count) keep_best();
  std::sort(entries, entries + count);
  std::transform(entries, entries + count, out, [](uint64_t entry) { return static_cast<int32_t>(entry); });
}

}  // namespace

Launch make_launch(const MapStep& given, const Machine&) {
  MapStep step = given;
  merge_axes(step.inputs, step.out);
  const auto run = [step](const Frame& frame) {
    const Sources in = sources_of(step.inputs, frame);
    for_pieces(frame, step.out.shape, 1, kStagedElements, [&](Coord where, int64_t count, int64_t index, int thread) {
      const float* rows[kMaxInputs];
      for (size_t i = 0; i < step.inputs.size(); ++i) {
        rows[i] = staged(in[i], where, count, frame.thread_memory(thread) + i * kStagedElements);
      }
      frame.kernels.map(step.op, rows, count, frame.at(step.out) + index);
    });
  };
  return {.run = run, .thread_bytes = kMaxInputs * kStagedElements * sizeof(float)};
}

Launch make_launch(const CastStep& given, const Machine&) {
  CastStep step = given;
  merge_axes(step.inputs, step.out);
  const auto run = [step](const Frame& frame) {
    const Source x = sources_of(step.inputs, frame)[0];
    const size_t from_bytes = byte_size(step.inputs[0].type, 1), to_bytes = byte_size(step.out.type, 1);
    for_pieces(frame, step.out.shape, 1, kStagedElements, [&](Coord where, int64_t count, int64_t index, int thread) {
      const auto row = [&]<class T>(T) -> const void* {
        return staged(x, where, count, frame.thread_memory<T>(thread));
      };
      frame.kernels.cast(step.inputs[0].type, from_bytes == 2 ? row(uint16_t{}) : row(uint32_t{}), count, step.out.type,
                         frame.at<std::byte>(step.out) + index * to_bytes);
    });
  };
  return {.run = run, .thread_bytes = kStagedElements * sizeof(float)};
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
  return {[step](const Frame& frame) {
    constexpr int64_t kCost = 8;  // of an element without vectors
    const Sources in = sources_of(step.inputs, frame);
    for_pieces(frame, step.out.shape, kCost, INT64_MAX, [&](Coord where, int64_t count, int64_t index, int) {
      visit_op(step.op, [&]<size_t... kInput>(const auto& op, std::index_sequence<kInput...>) {
        index_piece(op, where, count, frame.at(step.out) + index, in[kInput]...);
      });
    });
  }};
}

Launch make_launch(const RowStep& step, const Machine&) {
  const int64_t columns = step.inputs[0].shape[-1];
  const auto run = [=](const Frame& frame) {
    const Sources in = sources_of(step.inputs, frame);
    frame.for_ranges(step.out.shape.rows(), columns, [&](int64_t begin, int64_t end, int thread) {
      const float *rows[kMaxInputs], *sources[kMaxInputs] = {};
      for (int64_t row = begin; row < end; ++row) {
        rows[0] = frame.at(step.inputs[0]) + row * columns;
        for (size_t i = 1; i < step.inputs.size(); ++i) {
          const Coord where = portable::coord_of(row * columns, in[0].shape);
          if (std::exchange(sources[i], in[i].address<float>(where)) == in[i].address<float>(where)) continue;
          rows[i] = staged(in[i], where, columns, frame.thread_memory(thread) + (i - 1) * columns);
        }
        frame.kernels.map_row(step.op, rows, columns, frame.at(step.out) + row * step.out.shape[-1]);
      }
    });
  };
  return {.run = run, .thread_bytes = (step.inputs.size() - 1) * columns * sizeof(float)};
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
