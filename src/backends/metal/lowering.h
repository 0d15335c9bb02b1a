// Turns steps into launches, once, as a program is compiled.
#pragma once

#include <vector>

#include "backends/metal/context.h"
#include "backends/metal/kernels/arguments.h"

namespace skerry::metal {

// The bytes that a launch may touch through one of its buffers. Only a written one conflicts with another.
struct Binding {
  const Allocation* allocation = nullptr;  // null for an operand that is absent
  size_t offset = 0, bytes = 0;
  bool written = false;
};

inline Binding written(Binding binding) {
  binding.written = true;
  return binding;
}

struct LaunchShape {
  Grid threadgroups;
  int threads = msl::kThreads;
  size_t threadgroup_bytes = 0;
};

struct Launch {
  const Pipeline* pipeline;
  LaunchShape shape;
  std::vector<std::byte> arguments;  // buffer 0
  std::vector<Binding> bindings;     // buffers 1 and on
  bool follows_barrier = false;
};

// Where a program's regions lie. Those that it shares may move before it runs, so launches hold no buffer itself.
struct Regions {
  const Allocation &inputs, &outputs, &scratch, &workspace;
};

class Lowering {
 public:
  Lowering(Context& context, const Regions& regions) : context_(context), regions_(regions) {}

  std::vector<Launch> launches_of(const Step& step);
  size_t workspace_bytes() const { return most_workspace_; }

  Context& context() const { return context_; }
  Binding operator()(const Operand& operand) const;

  // Memory that lasts for this step only, and starts with anything in it.
  Binding workspace(int64_t count, size_t element_bytes = sizeof(float));

  template <class Arguments>
  void launch(const Kernel& kernel, const LaunchShape& shape, const Arguments& arguments,
              std::vector<Binding> bindings) {
    add(kernel, shape, std::as_bytes(std::span(&arguments, 1)), std::move(bindings));
  }

 private:
  void add(const Kernel& kernel, LaunchShape shape, std::span<const std::byte> arguments,
           std::vector<Binding> bindings);

  Context& context_;
  Regions regions_;
  std::vector<Launch> launches_;
  size_t used_workspace_ = 0, most_workspace_ = 0;
};

// For the counts that kernels keep in 32 bits. One that does not fit is an Error.
int32_t narrow(int64_t count);

inline int32_t flag(const Operand& operand) { return operand ? 1 : 0; }

void lower(const MapStep& step, Lowering& lowering);
void lower(const MoveStep& step, Lowering& lowering);
void lower(const IndexStep& step, Lowering& lowering);
void lower(const RowStep& step, Lowering& lowering);
void lower(const ScanStep& step, Lowering& lowering);
void lower(const CastStep& step, Lowering& lowering);
void lower(const CumsumStep& step, Lowering& lowering);
void lower(const SortStep& step, Lowering& lowering);
void lower(const ProductStep& step, Lowering& lowering);
void lower(const GetRowsStep& step, Lowering& lowering);
void lower(const MatmulStep& step, Lowering& lowering);
void lower(const ExpertsStep& step, Lowering& lowering);
void lower(const RouteStep& step, Lowering& lowering);
void lower(const AttentionStep& step, Lowering& lowering);
void lower(const BlockScoresStep& step, Lowering& lowering);
void lower(const DeltaNetStep& step, Lowering& lowering);
void lower(const SampleStep& step, Lowering& lowering);
inline void lower(const CollectiveStep&, Lowering&) {}  // the host runs it, between two command buffers

}  // namespace skerry::metal
