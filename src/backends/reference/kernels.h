#pragma once

#include <cstddef>
#include <vector>

#include "graph/device.h"

namespace skerry::reference {

// Every variable is dense, as on the host.
struct HostBuffer final : Buffer {
  std::vector<std::byte> bytes;
};

struct Memory {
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
void run(const GetRowsStep& step, Memory& memory);
void run(const MatmulStep& step, Memory& memory);
void run(const AttentionStep& step, Memory& memory);
void run(const SampleStep& step, Memory& memory);

}  // namespace skerry::reference
