#pragma once

#include <map>
#include <memory>
#include <vector>

#include "graph/device.h"

namespace skerry::check {

// A schedule compiled with traps. Its outputs lie apart, among guards. Each run starts with steps that fill the
// guards and outputs with a marker, and scratch with NaN. The gaps between inputs hold NaN too.
class GuardedProgram {
 public:
  static constexpr float kMarker = -7.7e37f;

  GuardedProgram(Schedule schedule, Device& device);

  std::span<std::byte> inputs() { return program_->inputs(); }

  // Gives the outputs as the schedule laid them out. A changed guard is an Error.
  std::vector<std::byte> run();

 private:
  struct Output {
    size_t guarded_offset;
    Shape shape;
    size_t bytes;
  };

  void spread_outputs(Schedule& schedule);

  std::map<size_t, Output> outputs_;  // by their offsets in the schedule
  size_t output_bytes_;
  std::unique_ptr<Program> program_;
};

}  // namespace skerry::check
