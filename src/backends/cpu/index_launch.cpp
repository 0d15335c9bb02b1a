// The launcher of index ops.
#include <optional>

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

// A value type that shows which element of its input an op gives, if it does nothing but copy one.
struct Traced {
  explicit Traced(float = 0) {}

  int64_t offset = -1;
};

#define SKERRY_OPERATOR(op) \
  [[maybe_unused]] Traced operator op(Traced, Traced) { return Traced(); }
SKERRY_OPERATOR(+)
SKERRY_OPERATOR(-)
SKERRY_OPERATOR(*)
SKERRY_OPERATOR(/)
SKERRY_OPERATOR(<)
SKERRY_OPERATOR(>)
SKERRY_OPERATOR(==)
SKERRY_OPERATOR(!=)
#undef SKERRY_OPERATOR

[[maybe_unused]] Traced select(Traced, Traced, Traced) { return Traced(); }

struct TracedInput {
  Traced operator()(Coord where) const {
    Traced value;
    value.offset = portable::offset_of(where, strides);
    return value;
  }

  Coord shape, strides;
};

// Where an op only copies, and does so alike in each plane of its last two axes, one plane's sources serve for all.
struct CopiedPlanes {
  Coord steps{};  // of the input, from plane to plane
  std::vector<int32_t> offsets;
  int32_t end = 0;  // past the last offset
};

std::optional<CopiedPlanes> copied_planes(const IndexStep& step) {
  return visit_op(step.op, [&]<class Op>(const Op& op, auto) -> std::optional<CopiedPlanes> {
    if constexpr (Bundles<Op> && Op::kInputs == 1) {
      const Source x = input_at(nullptr, step.inputs[0]);
      const Coord shape = step.out.shape.padded(1);
      CopiedPlanes planes;
      for (const int axis : {0, 1}) {
        const portable::Alike along = op.alike(axis, {}, x);
        if (along.count != portable::kRestOfRow) return {};
        planes.steps.axis[axis] = along.steps[0];
      }
      for (Coord where{}; where.axis[2] < shape.axis[2]; ++where.axis[2]) {
        for (where.axis[3] = 0; where.axis[3] < shape.axis[3]; ++where.axis[3]) {
          const int64_t offset = op.template at<Traced>(where, TracedInput{x.shape, x.strides}).offset;
          if (offset < 0 || offset >= INT32_MAX) return {};
          planes.end = std::max(planes.end, planes.offsets.emplace_back(static_cast<int32_t>(offset)) + 1);
        }
      }
      return planes;
    }
    return {};
  });
}

void copy_planes(const IndexStep& step, const CopiedPlanes& planes, const Frame& frame) {
  const Coord shape = step.out.shape.padded(1);
  const Shape flat{shape.axis[0], shape.axis[1], 1, std::ssize(planes.offsets)};
  for_pieces(frame, flat, 1, INT64_MAX, [&](Coord where, int64_t count, int64_t index, int) {
    frame.kernels.pick(frame.at(step.inputs[0]) + portable::offset_of(where, planes.steps), planes.end,
                       &planes.offsets[where.axis[3]], count, frame.at(step.out) + index);
  });
}

}  // namespace

Launch make_launch(const IndexStep& step, const Machine&) {
  if (std::holds_alternative<portable::Rope>(step.op) &&
      step.inputs[1].strides == dense_strides(step.inputs[1].shape)) {
    return {[step](const Frame& frame) { rotate_heads(step, frame); }};
  }
  if (std::optional<CopiedPlanes> planes = copied_planes(step)) {
    return {[step, planes = std::move(*planes)](const Frame& frame) { copy_planes(step, planes, frame); }};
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

}  // namespace skerry::cpu
