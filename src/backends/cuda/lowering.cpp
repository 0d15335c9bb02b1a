#include "backends/cuda/lowering.h"

#include <algorithm>

#include "backends/cuda/chain/dependencies.h"
#include "backends/cuda/delta/delta_net.h"
#include "base/math.h"

namespace skerry::cuda {
namespace {

const DeviceBuffer& buffer_of(const Operand& operand) {
  return static_cast<const DeviceBuffer&>(*operand.variable->buffer);
}

// By integers, since the base is null while sizes are being found.
std::byte* at(std::byte* base, size_t offset) {
  return reinterpret_cast<std::byte*>(reinterpret_cast<uintptr_t>(base) + offset);
}

}  // namespace

Lowering::Lowering(const Schedule& schedule, const Context& context, const Memory& memory)
    : context_(context), memory_(memory) {
  for (; first_step_ < schedule.steps.size(); first_step_ += steps_) {
    const std::span<const Step> rest = std::span(schedule.steps).subspan(first_step_);
    const size_t chained = chain_length(rest, card().multiprocessors, card().shared_bytes);
    steps_ = std::max<size_t>(chained, 1);
    workspace_used_ = 0;
    step_after_ = steps_ < rest.size() ? &rest[steps_] : nullptr;
    if (chained > 0) {
      lower_chain(rest.first(chained), *this);
    } else {
      std::visit([&](const auto& step) { lower(step, *this); }, rest.front());
    }
    lone_step_before_ = chained > 0 ? nullptr : &rest.front();
  }
}

// A kernel that starts while the last one ends would crowd all its blocks onto the first multiprocessors to be free. So
// a small grid asks for enough shared memory that each takes only its share.
LaunchShape Lowering::spread(LaunchShape shape) const {
  constexpr int64_t kLargestShare = 4;
  const int64_t blocks = int64_t{shape.grid.x} * shape.grid.y * shape.grid.z;
  const int64_t share = divide_up<int64_t>(blocks, card().multiprocessors);
  if (card().code_version >= 90 && blocks > 1 && share <= kLargestShare)
    shape.shared_bytes = std::max<int>(shape.shared_bytes, card().shared_bytes / (share + 1) + 1024);
  return shape;
}

PackedMatrix Lowering::matrix(const Operand& operand) const { return buffer_of(operand).matrix.value(); }

std::byte* Lowering::locate(const Operand& operand) const {
  switch (operand.region) {
    case Region::inputs:
      return at(memory_.inputs, operand.offset);
    case Region::outputs:
      return at(memory_.outputs, operand.offset);
    case Region::scratch:
      return at(memory_.scratch, operand.offset);
    case Region::variable:
      return buffer_of(operand).memory.get() + operand.offset;
    case Region::none:
      break;
  }
  return nullptr;
}

std::byte* Lowering::claim_workspace(size_t bytes) {
  std::byte* start = at(memory_.workspace, workspace_used_);
  workspace_used_ += round_up(bytes, kTensorAlignment);
  workspace_bytes_ = std::max(workspace_bytes_, workspace_used_);
  return start;
}

std::byte* Lowering::add_table(std::span<const std::byte> bytes) {
  const size_t offset = round_up(tables_.size(), kTensorAlignment);
  tables_.resize(offset);
  tables_.insert(tables_.end(), bytes.begin(), bytes.end());
  return at(memory_.tables, offset);
}

}  // namespace skerry::cuda
