#include "files/file_checks.h"

#include <fmt/format.h>

#include <algorithm>
#include <set>

namespace skerry {
namespace {

// Low enough that sums and products of sizes cannot overflow.
constexpr uint64_t kMaxElements = uint64_t{1} << 44;
constexpr uint64_t kMaxOffset = uint64_t{1} << 50;

}  // namespace

std::string in_quotes(std::string_view text) {
  constexpr size_t kLongest = 200;
  return fmt::format("{:?}{}", text.substr(0, kLongest), text.size() > kLongest ? "..." : "");
}

std::string_view without_byte_order_mark(std::string_view text) {
  return text.substr(text.starts_with("\xEF\xBB\xBF") ? 3 : 0);
}

void refuse_lookalike(std::string_view content) {
  require(!content.empty(), "the file is empty");
  std::string_view start = without_byte_order_mark(content.substr(0, 256));
  start.remove_prefix(std::min(start.find_first_not_of(" \t\r\n"), start.size()));
  require(!start.starts_with("version https://git-lfs"),
          "this is a Git LFS pointer, not the file that it points to; run `git lfs pull`");
  for (const std::string_view tag : {"<!DOCTYPE", "<!doctype", "<html", "<HTML", "<head", "<?xml"}) {
    require(!start.starts_with(tag), "this is an HTML or XML page, not a model; download the file itself");
  }
  require(!content.starts_with("PK\3\4"), "this is a zip archive or a PyTorch checkpoint, not GGUF or safetensors");
}

Shape checked_shape(std::string_view name, Type type, std::span<const uint64_t> sizes) {
  require(sizes.size() <= portable::kMaxRank, "tensor {} has {} dimensions, more than the limit of {}", in_quotes(name),
          sizes.size(), portable::kMaxRank);
  uint64_t elements = 1;
  for (const uint64_t size : sizes) {
    if (size == 0 || size > kMaxElements / elements) {
      fail("tensor {} has an impossible dimension, {}", in_quotes(name), size);
    }
    elements *= size;
  }
  const Shape shape = sizes.empty() ? Shape{1} : Shape(std::vector<int64_t>(sizes.begin(), sizes.end()));
  if (shape[-1] % info(type).block_weights != 0) {
    fail("tensor {} has rows of {}, but {} needs a multiple of {}", in_quotes(name), shape[-1], type,
         info(type).block_weights);
  }
  return shape;
}

std::vector<FileTensor> map_tensors(const std::shared_ptr<const MappedFile>& file, uint64_t data_start,
                                    const std::vector<DeclaredTensor>& declared) {
  if (declared.empty()) return {};
  std::vector<const DeclaredTensor*> by_offset;
  by_offset.reserve(declared.size());
  for (const DeclaredTensor& tensor : declared) by_offset.push_back(&tensor);
  std::ranges::sort(by_offset, {}, &DeclaredTensor::offset);
  const DeclaredTensor& last = *by_offset.back();
  require(last.offset <= kMaxOffset, "tensor {} has an impossible offset, {}", in_quotes(last.name), last.offset);
  for (size_t i = 1; i < by_offset.size(); ++i) {
    const DeclaredTensor &before = *by_offset[i - 1], &after = *by_offset[i];
    if (before.offset + before.bytes() > after.offset) {
      fail("tensor {}, {} bytes at offset {}, overlaps tensor {} at offset {}", in_quotes(before.name), before.bytes(),
           before.offset, in_quotes(after.name), after.offset);
    }
  }
  const uint64_t needed = data_start + last.offset + last.bytes(), size = file->bytes().size();
  require(needed <= size, "the file is cut short: {} {} missing from its tensor data (it has {} of {})", needed - size,
          needed - size == 1 ? "byte is" : "bytes are", size, needed);

  std::vector<FileTensor> tensors;
  tensors.reserve(declared.size());
  for (const DeclaredTensor& tensor : declared) {
    const HostTensor values{tensor.type, tensor.shape,
                            file->bytes().subspan(data_start + tensor.offset, tensor.bytes()), file, true};
    tensors.push_back({tensor.name, tensor.type, tensor.shape, [values] { return HostTensor(values); }});
  }
  return tensors;
}

void require_unique_names(const std::vector<FileTensor>& tensors) {
  std::set<std::string_view> names;
  for (const FileTensor& tensor : tensors) {
    if (!names.insert(tensor.name).second) fail("tensor {} appears twice", in_quotes(tensor.name));
  }
}

}  // namespace skerry
