#include "backends/metal/lowering.h"

#include <algorithm>
#include <utility>

#include "base/math.h"

namespace skerry::metal {

std::vector<Launch> Lowering::launches_of(const Step& step) {
  used_workspace_ = 0;
  std::visit([&](const auto& alternative) { lower(alternative, *this); }, step);
  return std::exchange(launches_, {});
}

Binding Lowering::operator()(const Operand& operand) const {
  if (!operand || operand.shape.elements() == 0) return {};
  int64_t reach = 1;
  for (int axis = 0; axis < operand.shape.rank(); ++axis) reach += (operand.shape[axis] - 1) * operand.strides[axis];
  const size_t bytes = byte_size(operand.type, reach);
  switch (operand.region) {
    case Region::inputs:
      return {&regions_.inputs, operand.offset, bytes};
    case Region::outputs:
      return {&regions_.outputs, operand.offset, bytes};
    case Region::scratch:
      return {&regions_.scratch, operand.offset, bytes};
    default:
      const auto& buffer = static_cast<const VariableBuffer&>(*operand.variable->buffer);
      return {&buffer.allocation, buffer.offset + operand.offset, bytes};
  }
}

Binding Lowering::workspace(int64_t count, size_t element_bytes) {
  if (count == 0) return {};
  const Binding binding{&regions_.workspace, round_up(used_workspace_, kTensorAlignment), count * element_bytes};
  used_workspace_ = binding.offset + binding.bytes;
  most_workspace_ = std::max(most_workspace_, used_workspace_);
  return binding;
}

void Lowering::add(const Kernel& kernel, LaunchShape shape, std::span<const std::byte> arguments,
                   std::vector<Binding> bindings) {
  const auto [x, y, z] = shape.threadgroups;
  narrow(std::max({x, y, z}));
  if (std::min({x, y, z}) == 0) return;
  shape.threadgroup_bytes = round_up(shape.threadgroup_bytes, 16);  // as Metal requires
  launches_.push_back({&context_.pipelines.get(kernel, shape.threads),
                       shape,
                       {arguments.begin(), arguments.end()},
                       std::move(bindings)});
}

int32_t narrow(int64_t count) {
  // The margin lets kernels round a count up to whole tiles.
  constexpr int64_t kLargest = INT32_MAX - 4096;
  require(count <= kLargest, "metal takes at most {} rows, columns or threadgroups in one step, got {}", kLargest,
          count);
  return static_cast<int32_t>(count);
}

}  // namespace skerry::metal
