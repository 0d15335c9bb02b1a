// Turns steps into kernel launches with all their arguments fixed.
#pragma once

#include <cstring>
#include <map>
#include <span>
#include <vector>

#include "backends/cuda/context.h"

namespace skerry::cuda {

struct LaunchShape {
  dim3 grid, block;
  int shared_bytes = 0;
  bool cooperative = false;  // all blocks run at once, and so may wait for each other
  int cluster = 1;           // adjacent blocks that reach each other's shared memory, from sm_90
};

struct Launch {
  const void* kernel;
  LaunchShape shape;
  std::vector<std::byte> argument;
  size_t first_step, steps;  // of the schedule

  // In place of a kernel.
  const CollectiveStep* collective = nullptr;
  float *in = nullptr, *out = nullptr;
};

class Lowering {
 public:
  struct Memory {
    std::byte *inputs, *outputs, *scratch;
    std::byte* workspace;  // each step's own, while it runs
    std::byte* tables;     // the program's own
    uint64_t* step_times;  // where a chain notes the time at which each of its steps ends, or null
  };

  // With null memory it only finds the sizes that it needs.
  Lowering(const Schedule& schedule, const Context& context, const Memory& memory);

  const std::vector<Launch>& launches() const { return launches_; }
  std::span<const std::byte> tables() const { return tables_; }
  size_t workspace_bytes() const { return workspace_bytes_; }

  // The rest is for the kernels' lower() functions.
  const Card& card() const { return context_.card(); }
  uint32_t* counters() const { return context_.counters(); }
  std::byte* tray() const { return context_.tray(); }
  uint64_t* step_times() const { return memory_.step_times == nullptr ? nullptr : memory_.step_times + first_step_; }
  PackedMatrix matrix(const Operand& operand) const;
  // The step before this one, whose workspace is as it left it. Null if there is none, or it ran in a chain.
  const Step* lone_step_before() const { return lone_step_before_; }
  const Step* step_after() const { return step_after_; }  // or null

  // Null for an absent operand.
  template <class T>
  T* address(const Operand& operand) const {
    return reinterpret_cast<T*>(locate(operand));
  }

  template <class T>
  T* workspace(size_t count) {
    return reinterpret_cast<T*>(claim_workspace(count * sizeof(T)));
  }

  // Memory that starts with these values and is the program's alone, so it may also carry state from run to run.
  template <class T>
  T* table(const std::vector<T>& values) {
    return reinterpret_cast<T*>(add_table(std::as_bytes(std::span(values))));
  }

  // A table that kernels only read. Equal ones are one, which then stays in the cache.
  const uint32_t* constants(const std::vector<uint32_t>& words) {
    const auto [found, is_new] = constants_.try_emplace(words);
    if (is_new) found->second = table(words);
    return found->second;
  }

  template <class Argument>
  void launch(void (*kernel)(Argument), const LaunchShape& shape, const Argument& argument) {
    std::vector<std::byte> bytes(sizeof argument);
    std::memcpy(bytes.data(), &argument, sizeof argument);
    launches_.push_back({reinterpret_cast<const void*>(kernel), spread(shape), std::move(bytes), first_step_, steps_});
  }

  void launch(const CollectiveStep& step) {
    launches_.push_back(
        {nullptr, {}, {}, first_step_, steps_, &step, address<float>(step.in), address<float>(step.out)});
  }

 private:
  LaunchShape spread(LaunchShape shape) const;
  std::byte* locate(const Operand& operand) const;
  std::byte* claim_workspace(size_t bytes);
  std::byte* add_table(std::span<const std::byte> bytes);

  const Context& context_;
  Memory memory_;
  std::vector<Launch> launches_;
  std::vector<std::byte> tables_;
  std::map<std::vector<uint32_t>, const uint32_t*> constants_;
  size_t workspace_bytes_ = 0, workspace_used_ = 0;
  size_t first_step_ = 0, steps_ = 0;
  const Step *lone_step_before_ = nullptr, *step_after_ = nullptr;
};

// Each is defined beside its kernels.
void lower(const MapStep& step, Lowering& lowering);
void lower(const IndexStep& step, Lowering& lowering);
void lower(const RowStep& step, Lowering& lowering);
void lower(const MoveStep& step, Lowering& lowering);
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
void lower(const SampleStep& step, Lowering& lowering);
inline void lower(const CollectiveStep& step, Lowering& lowering) { lowering.launch(step); }

// A stretch of steps over few tokens runs as one persistent kernel.
void lower_chain(std::span<const Step> steps, Lowering& lowering);

// Attention for those tokens of a larger batch that are the only ones of their sequences.
void lower_lone_tokens(const AttentionStep& step, Lowering& lowering);

}  // namespace skerry::cuda
