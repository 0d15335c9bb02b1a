// The launcher of index ops.
#include <utility>

#include "backends/cpu/pieces.h"
#include "graph/bundling.h"

namespace skerry::cpu {
namespace {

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

// An input whose every element is its own index along an axis.
struct Ruler {
  int64_t operator()(Coord where) const { return where.axis[axis]; }

  Coord shape;
  int axis;
};

Blends blends_along(int axis, const portable::Upscale& op, Coord source) {
  const int64_t size = axis == 2 ? op.height : op.width;
  Blends blends;
  for (int64_t i = 0; i < round_up(size, kMaxLanes); ++i) {
    Coord where{};
    where.axis[axis] = std::min(i, size - 1);
    const auto place = op.kind == portable::Interpolation::nearest
                           ? portable::Upscale::Between{op.at<int64_t>(where, Ruler{source, axis}), 0, 1}
                           : op.locate(where.axis[axis], source.axis[axis], size);
    blends.source.push_back(static_cast<int32_t>(place.first));
    blends.weight.push_back(portable::Upscale::blend(place, 1.0f, 0.0f));
    blends.next_weight.push_back(portable::Upscale::blend(place, 0.0f, 1.0f));
  }
  return blends;
}

// Upscaling is separable, so a table for each axis serves all pixels.
Launch launch_upscale(const IndexStep& step, const portable::Upscale& op) {
  const Coord source = step.inputs[0].shape.padded(1), shape = step.out.shape.padded(1);
  const auto run = [=, down = blends_along(2, op, source), across = blends_along(3, op, source)](const Frame& frame) {
    const Source x = sources_of(step.inputs, frame)[0];
    frame.for_ranges(step.out.shape.rows(), op.width, [&](int64_t begin, int64_t end, int thread) {
      for (int64_t rows = 0; begin < end; begin += rows) {
        Coord where = portable::coord_of(begin * op.width, shape);
        const int64_t first = std::exchange(where.axis[2], 0);
        rows = std::min(end - begin, op.height - first);
        frame.kernels.upscale({down, across, Source{x.address<float>(where), x.shape, x.strides}, first, rows, op.width,
                               frame.at(step.out) + begin * op.width, frame.thread_memory(thread)});
      }
    });
  };
  return {.run = run, .thread_bytes = (2 * op.width + source.axis[3] + 3 * kMaxLanes) * sizeof(float)};
}

}  // namespace

Launch make_launch(const IndexStep& step, const Machine&) {
  if (std::holds_alternative<portable::Rope>(step.op) &&
      step.inputs[1].strides == dense_strides(step.inputs[1].shape)) {
    return {[step](const Frame& frame) { rotate_heads(step, frame); }};
  }
  if (const auto* upscale = std::get_if<portable::Upscale>(&step.op)) return launch_upscale(step, *upscale);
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

}  // namespace skerry::cpu
