#pragma once

// Before any message is formatted, or clang cannot format a Shape later.
#include <fmt/format.h>

#include <cstddef>
#include <vector>

#include "graph/device.h"

namespace skerry::reference {

// Every variable is dense, as on the host.
struct HostBuffer final : Buffer {
  std::vector<std::byte> bytes;
};

struct Memory {
  explicit Memory(const Schedule& schedule)
      : inputs(schedule.input_bytes), outputs(schedule.output_bytes), scratch(schedule.scratch_bytes) {}

  std::vector<std::byte> inputs, outputs, scratch;

  std::byte* address(const Operand& operand);

  template <class T = float>
  T* at(const Operand& operand) {
    return reinterpret_cast<T*>(address(operand));
  }
};

void run(const MapStep& step, Memory& memory);
void run(const IndexStep& step, Memory& memory);
void run(const RowStep& step, Memory& memory);
void run(const MoveStep& step, Memory& memory);
void run(const ScanStep& step, Memory& memory);
void run(const CastStep& step, Memory& memory);
void run(const CumsumStep& step, Memory& memory);
void run(const SortStep& step, Memory& memory);
void run(const ProductStep& step, Memory& memory);
void run(const GetRowsStep& step, Memory& memory);
void run(const MatmulStep& step, Memory& memory);
void run(const ExpertsStep& step, Memory& memory);
void run(const AttentionStep& step, Memory& memory);
void run(const BlockScoresStep& step, Memory& memory);
void run(const DeltaNetStep& step, Memory& memory);
void run(const SampleStep& step, Memory& memory);
void run(const CollectiveStep& step, Memory& memory);

inline void run_step(const Step& step, Memory& memory) {
  std::visit(
      [&](const auto& kind) {
        if constexpr (requires { run(kind, memory); })
          run(kind, memory);
        else
          fail("the reference cannot run {}", label(step));
      },
      step);
}

void unpack_row(const Operand& matrix, int64_t row, Memory& memory, std::span<float> out);

}  // namespace skerry::reference
