// What the readers of every kind of model file check in the same way.
#pragma once

#include <filesystem>
#include <memory>
#include <span>
#include <string>
#include <string_view>

#include "base/error.h"
#include "base/mapped_file.h"
#include "files/model_file.h"

namespace skerry {

// Far above real models, whose headers stay under 50 MiB and whose tensors number some 200,000 at most.
inline constexpr uint64_t kMaxHeaderBytes = 128 << 20;
inline constexpr uint64_t kMaxTensors = 1 << 19;

// Runs `work`, and puts the path in front of any Error that it throws.
template <class Work>
auto naming_file(const std::filesystem::path& path, const Work& work) {
  try {
    return work();
  } catch (const Error& error) {
    fail("{}: {}", path.string(), error.what());
  }
}

// Text from a file, in quotes, shortened and with control characters escaped, fit for a message.
std::string in_quotes(std::string_view text);

// Editors on Windows put one before UTF-8 text.
std::string_view without_byte_order_mark(std::string_view text);

// Throws if the content is one of the things that end up in a model's place, such as a Git LFS pointer.
void refuse_lookalike(std::string_view content);

// A tensor as a header declares it, not yet trusted.
struct DeclaredTensor {
  std::string name;
  Type type;
  Shape shape;
  uint64_t offset;  // from the start of the file's data

  uint64_t bytes() const { return byte_size(type, shape.elements()); }
};

// The shape of these sizes, outermost first, once they are known to be positive, in range and whole blocks.
Shape checked_shape(std::string_view name, Type type, std::span<const uint64_t> sizes);

// Tensors that read from the file, once they are known to lie within it and apart from each other.
std::vector<FileTensor> map_tensors(const std::shared_ptr<const MappedFile>& file, uint64_t data_start,
                                    const std::vector<DeclaredTensor>& declared);

void require_unique_names(const std::vector<FileTensor>& tensors);

}  // namespace skerry
