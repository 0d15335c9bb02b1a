#include "check/guarded_program.h"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>

namespace skerry::check {
namespace {

constexpr size_t kGuardBytes = 16 * kTensorAlignment;

// Copies one input element all over a region.
MapStep fill_step(Region region, size_t bytes, size_t source) {
  const Shape shape{static_cast<int64_t>(bytes / sizeof(float))};
  return {portable::Copy{},
          {{.region = Region::inputs, .offset = source, .shape = shape, .strides = {0}}},
          {.region = region, .shape = shape, .strides = {1}}};
}

}  // namespace

GuardedProgram::GuardedProgram(Schedule schedule, Device& device) : output_bytes_(schedule.output_bytes) {
  spread_outputs(schedule);
  const size_t nan = schedule.input_bytes, marker = nan + kGuardBytes;
  schedule.input_bytes = marker + kTensorAlignment;
  std::vector<Step>& steps = schedule.steps;
  steps.insert(steps.begin(), fill_step(Region::outputs, schedule.output_bytes, marker));
  if (schedule.scratch_bytes > 0) steps.insert(steps.begin(), fill_step(Region::scratch, schedule.scratch_bytes, nan));

  program_ = device.compile(schedule);
  auto* words = reinterpret_cast<float*>(inputs().data());
  std::fill_n(words, schedule.input_bytes / sizeof(float), NAN);
  words[marker / sizeof(float)] = kMarker;
}

void GuardedProgram::spread_outputs(Schedule& schedule) {
  for (Step& step : schedule.steps) {
    for (const Operand* out : operands(step).outputs) {
      if (out->region != Region::outputs) continue;
      outputs_[out->offset] = {out->offset, out->shape, byte_size(out->type, out->shape.elements())};
    }
  }
  size_t guards = kGuardBytes;
  for (auto& [offset, output] : outputs_) {
    output.guarded_offset += guards;
    guards += kGuardBytes;
  }
  schedule.output_bytes += guards;

  for (Step& step : schedule.steps) {
    auto [all, written] = operands(step);
    all.insert(all.end(), written.begin(), written.end());
    for (Operand* operand : all) {
      if (operand->region != Region::outputs) continue;
      const auto& [offset, output] = *std::prev(outputs_.upper_bound(operand->offset));
      operand->offset += output.guarded_offset - offset;
    }
  }
}

std::vector<std::byte> GuardedProgram::run() {
  program_->run();
  const std::span<const std::byte> guarded = program_->outputs();
  const auto* words = reinterpret_cast<const float*>(guarded.data());
  // The guard that follows an output, or with a null one the first guard.
  const auto check_guard = [&](const Output* before, size_t end) {
    const float* first = words + (before == nullptr ? 0 : before->guarded_offset + before->bytes) / sizeof(float);
    const float* last = words + end / sizeof(float);
    const float* changed = std::find_if(first, last, [](float word) { return word != kMarker; });
    if (changed == last) return;
    if (before == nullptr) fail("a guard holds {} at {} elements before the first output", *changed, last - changed);
    fail("a guard holds {} at {} elements past the end of the output of {}", *changed, changed - first, before->shape);
  };

  std::vector<std::byte> plain(output_bytes_);
  const Output* before = nullptr;
  for (const auto& [offset, output] : outputs_) {
    check_guard(before, output.guarded_offset);
    std::ranges::copy(guarded.subspan(output.guarded_offset, output.bytes), plain.data() + offset);
    before = &output;
  }
  check_guard(before, output_bytes_ + (outputs_.size() + 1) * kGuardBytes);
  return plain;
}

}  // namespace skerry::check
