#pragma once

#include <map>
#include <string>
#include <vector>

#include "backends/metal/driver.h"
#include "graph/type.h"

namespace skerry::metal {

// kernels/NAME.metal, with the macros that stand for its template arguments.
struct Kernel {
  struct Macro {
    std::string name, value;
  };

  std::string name;
  std::vector<Macro> macros;
  Language language = Language::metal3_2;
};

// How kernels name a weight format, and the operand that holds an F32, F16 or BF16.
std::string format_name(Type type);
std::string operand_name(Type type);

// Compiles each kernel once, when it is first asked for.
class Pipelines {
 public:
  explicit Pipelines(Driver& driver) : driver_(driver) {}

  // A failure is an Error with the compiler's message.
  const Pipeline& get(const Kernel& kernel, int threads);

  // For a kernel that another can stand in for. A failure gives null, and is logged once.
  const Pipeline* get_optional(const Kernel& kernel, int threads);

 private:
  Driver& driver_;
  std::map<std::string, std::unique_ptr<Pipeline>> compiled_;  // null where an optional kernel failed
};

}  // namespace skerry::metal
