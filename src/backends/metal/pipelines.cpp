#include "backends/metal/pipelines.h"

#include <fmt/format.h>

#include "backends/metal/sources.h"
#include "base/log.h"

namespace skerry::metal {
namespace {

std::string describe(const Kernel& kernel) {
  std::string text = kernel.name;
  for (const Kernel::Macro& macro : kernel.macros) text += fmt::format(" {}={}", macro.name, macro.value);
  return text;
}

}  // namespace

std::string format_name(Type type) {
#define SKERRY_ENTRY(Format) \
  if (type == Type::Format) return "portable::" #Format;
  SKERRY_FORMATS(SKERRY_ENTRY)
#undef SKERRY_ENTRY
  fail_not_a_format(type);
}

std::string operand_name(Type type) { return type == Type::F16 ? "half" : type == Type::BF16 ? "bfloat" : "float"; }

const Pipeline& Pipelines::get(const Kernel& kernel, int threads) {
  const std::string description = describe(kernel);
  std::unique_ptr<Pipeline>& pipeline = compiled_[description];
  if (!pipeline) {
    log(LogLevel::debug, "compiling {}", description);
    std::string source;
    for (const Kernel::Macro& macro : kernel.macros)
      source += fmt::format("#define SKERRY_{} {}\n", macro.name, macro.value);
    source += flatten(embedded_source(fmt::format("backends/metal/kernels/{}.metal", kernel.name)));
    try {
      pipeline = driver_.compile(source, kernel.name, kernel.language);
    } catch (const Error& error) {
      fail("{} cannot compile {}: {}", driver_.gpu().name, description, error.what());
    }
  }
  // A kernel that needs many registers gets fewer threads.
  require(threads <= pipeline->max_threads(), "{} needs {} threads in a threadgroup, and {} gives it {}", description,
          threads, driver_.gpu().name, pipeline->max_threads());
  return *pipeline;
}

const Pipeline* Pipelines::get_optional(const Kernel& kernel, int threads) {
  const std::string description = describe(kernel);
  if (const auto known = compiled_.find(description); known != compiled_.end()) return known->second.get();
  try {
    return &get(kernel, threads);
  } catch (const Error& error) {
    log(LogLevel::warn, "using the baseline kernels, since {}", error.what());
    compiled_[description] = nullptr;
    return nullptr;
  }
}

}  // namespace skerry::metal
