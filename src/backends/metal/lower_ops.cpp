// The portable ops, and the other steps that need no weights.
#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <bit>
#include <cstring>

#include "backends/metal/lowering.h"
#include "base/math.h"

namespace skerry::metal {
namespace {

using msl::kLanes;
using msl::kThreads;

#define SKERRY_NAME(Op) "portable::" #Op,
constexpr std::array kMapOps{SKERRY_MAP_OPS(SKERRY_NAME)};
constexpr std::array kMoveOps{SKERRY_MOVE_OPS(SKERRY_NAME)};
constexpr std::array kIndexOps{SKERRY_INDEX_OPS(SKERRY_NAME)};
constexpr std::array kRowOps{SKERRY_ROW_OPS(SKERRY_NAME)};
constexpr std::array kScanOps{SKERRY_SCAN_OPS(SKERRY_NAME)};
#undef SKERRY_NAME

msl::View view_of(const Operand& operand) { return {operand.shape.padded(1), operand.strides.padded(0)}; }

// An op's parameters, whatever its type. No op needs more alignment than the fields before it leave.
struct AnyOp {
  template <class Op>
  explicit AnyOp(const Op& op) {
    static_assert(sizeof op <= sizeof bytes &&
                  offsetof(msl::OpArguments<Op>, op) == offsetof(msl::OpArguments<AnyOp>, op));
    std::memcpy(bytes.data(), &op, sizeof op);
  }

  alignas(int64_t) std::array<std::byte, 128> bytes{};
};

// One of the generic launchers of portable_op.metal, and the work that it is given.
struct Launcher {
  std::string name, first_arguments;
  LaunchShape shape;
  int64_t count = 0;
};

void launch_op(const Launcher& launcher, const std::string& op_name, const AnyOp& op, int op_inputs,
               const std::vector<Operand>& inputs, const Operand& out, Lowering& lowering) {
  msl::OpArguments<AnyOp> arguments{
      .shape = out.shape.padded(1), .count = launcher.count, .is_integer = out.type == Type::I32, .op = op};
  std::vector<Binding> bindings(msl::kOpInputs);
  for (size_t i = 0; i < inputs.size(); ++i) {
    arguments.inputs[i] = view_of(inputs[i]);
    bindings[i] = lowering(inputs[i]);
  }
  bindings.push_back(written(lowering(out)));
  std::string numbers = launcher.first_arguments;
  for (int i = 0; i < op_inputs; ++i) numbers += fmt::format("{}{}", numbers.empty() ? "" : ", ", i);
  LaunchShape shape = launcher.shape;
  shape.threadgroup_bytes = sizeof(portable::Folds<float>) * kLanes;
  lowering.launch({"portable_op", {{"OP", op_name}, {"LAUNCHER", fmt::format("{}<{}>", launcher.name, numbers)}}},
                  shape, arguments, std::move(bindings));
}

template <class Family>
void launch_op(const Launcher& launcher, std::span<const char* const> names, const OpStep<Family>& step,
               Lowering& lowering) {
  const AnyOp op = std::visit([](const auto& one) { return AnyOp(one); }, step.op);
  launch_op(launcher, names[step.op.index()], op, input_count(step.op), step.inputs, step.out, lowering);
}

Launcher by_pieces(std::string name, const Operand& out) {
  const int64_t columns = out.shape.padded(1).axis[3],
                pieces = out.shape.elements() / columns * divide_up(columns, msl::kPiece);
  return {std::move(name), "", {{divide_up(pieces, kThreads)}}, pieces};
}

LaunchShape by_rows(const Operand& x, const Operand& out) {
  const int64_t threads = round_up(divide_up(x.shape[-1], msl::kPiece), kLanes);
  return {{out.shape.rows()},
          static_cast<int>(std::clamp<int64_t>(threads, kLanes, msl::kMaxRowThreads)),
          kLanes * sizeof(float)};
}

// Metal leaves the remainder of a negative number undefined, so a padding that repeats starts whole periods earlier.
void start_before_origin(portable::Pad& pad, const portable::Coord& sizes) {
  for (int axis = 0; axis < portable::kMaxRank && pad.mode != portable::Padding::zero; ++axis) {
    const int64_t size = sizes.axis[axis], period = pad.mode == portable::Padding::circular ? size : 2 * size - 2;
    if (period > 0) pad.before.axis[axis] -= round_up(pad.before.axis[axis], period);
  }
}

std::string_view scalar_name(Type type) {
  return type == Type::F16 ? "F16" : type == Type::BF16 ? "BF16" : type == Type::I32 ? "I32" : "F32";
}

}  // namespace

void lower(const MapStep& step, Lowering& lowering) {
  MapStep merged = step;
  merge_axes(merged.inputs, merged.out);
  launch_op(by_pieces("map_elements", merged.out), kMapOps, merged, lowering);
}

void lower(const CastStep& step, Lowering& lowering) {
  CastStep merged = step;
  merge_axes(merged.inputs, merged.out);
  const std::string conversion = fmt::format("portable::Conversion<portable::Scalar{}, portable::Scalar{}>",
                                             scalar_name(step.inputs[0].type), scalar_name(step.out.type));
  launch_op(by_pieces("cast_elements", merged.out), conversion, AnyOp(step.op), 1, merged.inputs, merged.out, lowering);
}

void lower(const MoveStep& step, Lowering& lowering) {
  MoveStep moved = step;
  if (auto* pad = std::get_if<portable::Pad>(&moved.op)) start_before_origin(*pad, step.inputs[0].shape.padded(1));
  launch_op(by_pieces("move_elements", moved.out), kMoveOps, moved, lowering);
}

void lower(const IndexStep& step, Lowering& lowering) {
  launch_op(by_pieces("index_elements", step.out), kIndexOps, step, lowering);
}

void lower(const RowStep& step, Lowering& lowering) {
  launch_op({"fold_rows", "", by_rows(step.inputs[0], step.out)}, kRowOps, step, lowering);
}

void lower(const ScanStep& step, Lowering& lowering) {
  const Shape& state = step.inputs.back().shape;
  const uint64_t parts = std::bit_ceil(static_cast<uint64_t>(divide_up(state[-1], kLanes)));
  launch_op({"scan_states", std::to_string(parts), {{divide_up(state.rows(), msl::kSimdgroups)}}, state.rows()},
            kScanOps, step, lowering);
}

void lower(const CumsumStep& step, Lowering& lowering) {
  lowering.launch({"running_sums"}, by_rows(step.inputs[0], step.out), msl::RowArguments{step.out.shape[-1]},
                  {lowering(step.inputs[0]), written(lowering(step.out))});
}

void lower(const SortStep& step, Lowering& lowering) {
  const Operand& x = step.inputs[0];
  const int64_t rows = x.shape.rows(), columns = x.shape[-1], wanted = step.out.shape[-1];
  const auto padded = static_cast<int64_t>(std::bit_ceil(static_cast<uint64_t>(columns)));
  const auto runs_of = [&](int64_t span) {
    const int64_t runs = padded / span, kept = std::min(wanted, span);
    return msl::SortArguments{columns,           wanted, runs, span, kept, rows * runs * kept, x.type == Type::I32,
                              step.op.descending};
  };
  msl::SortArguments runs = runs_of(std::min<int64_t>(padded, msl::kMaxSortSpan));
  const Binding indices = written(lowering(step.out));
  Binding sorted = lowering.workspace(runs.runs > 1 ? runs.entries : 0, sizeof(uint64_t));
  Binding spare = lowering.workspace(runs.runs > 2 ? runs.entries : 0, sizeof(uint64_t));
  const int threads = std::clamp<int>(runs.span / 2, kLanes, msl::kMaxRowThreads);
  lowering.launch({"sort_runs"}, {{rows * runs.runs}, threads, runs.span * sizeof(uint64_t)}, runs,
                  {lowering(x), written(sorted), runs.runs == 1 ? indices : Binding{}});
  for (; runs.runs > 1; runs = runs_of(2 * runs.span), std::swap(sorted, spare)) {
    lowering.launch({"merge_runs"}, {{divide_up(runs.entries, kThreads)}}, runs,
                    {sorted, written(spare), runs.runs == 2 ? indices : Binding{}});
  }
}

void lower(const ProductStep& step, Lowering& lowering) {
  const portable::Coord out = step.out.shape.padded(1);
  const Grid tiles{divide_up(out.axis[3], msl::kProductTile), divide_up(out.axis[2], msl::kProductTile),
                   out.axis[0] * out.axis[1]};
  lowering.launch({"batched_matmul"}, {tiles, kThreads, sizeof(msl::ProductTiles)},
                  msl::ProductArguments{view_of(step.inputs[0]), view_of(step.inputs[1])},
                  {lowering(step.inputs[0]), lowering(step.inputs[1]), written(lowering(step.out))});
}

void lower(const RouteStep& step, Lowering& lowering) {
  static_assert(RouteStep::kMaxUsed <= kLanes);
  const msl::RouteArguments arguments{narrow(step.logits.shape[1]), narrow(step.choices.shape[1]), flag(step.scales)};
  lowering.launch(
      {"route"}, {{step.logits.shape[0]}, kLanes}, arguments,
      {lowering(step.logits), lowering(step.scales), written(lowering(step.choices)), written(lowering(step.shares))});
}

void lower(const SampleStep& step, Lowering& lowering) {
  lowering.launch({"sample_rows"}, {{step.logits.shape[0]}, msl::kSampleThreads, sizeof(msl::SampleShared<uint32_t>)},
                  msl::SampleArguments{narrow(step.logits.shape[1]), narrow(step.adjustments.shape[1])},
                  {lowering(step.logits), lowering(step.options), lowering(step.adjustments),
                   written(lowering.workspace(step.logits.shape.elements())), written(lowering(step.out))});
}

}  // namespace skerry::metal
