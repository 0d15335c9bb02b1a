#pragma once

#include <span>
#include <string>
#include <string_view>

namespace skerry::metal {

struct SourceFile {
  std::string_view path, text;  // the path is as an #include names it
};

// The kernels and src/portable, which the build embeds.
std::span<const SourceFile> embedded_sources();

// The text with each quoted #include replaced by its file, once, since Metal compiles at run time with no include path.
std::string flatten(const SourceFile& file);

const SourceFile& embedded_source(std::string_view path);

}  // namespace skerry::metal
