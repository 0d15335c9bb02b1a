#include "backends/metal/sources.h"

#include <fmt/format.h>

#include <algorithm>
#include <set>

#include "base/error.h"

namespace skerry::metal {
namespace {

void append(const SourceFile& file, std::set<std::string_view>& included, std::string& out) {
  constexpr std::string_view kInclude = "#include \"";
  const auto mark = [&](int line) { out += fmt::format("#line {} \"{}\"\n", line, file.path); };
  mark(1);
  std::string_view rest = file.text;
  for (int number = 1; !rest.empty(); ++number) {
    const std::string_view line = rest.substr(0, rest.find('\n'));
    rest.remove_prefix(std::min(line.size() + 1, rest.size()));
    if (line.starts_with(kInclude)) {
      const std::string_view path = line.substr(kInclude.size(), line.find('"', kInclude.size()) - kInclude.size());
      if (included.insert(path).second) append(embedded_source(path), included, out);
      mark(number + 1);
    } else {
      out.append(line.starts_with("#pragma once") ? "" : line).push_back('\n');
    }
  }
}

}  // namespace

std::string flatten(const SourceFile& file) {
  std::set<std::string_view> included;
  std::string out;
  append(file, included, out);
  return out;
}

const SourceFile& embedded_source(std::string_view path) {
  const std::span<const SourceFile> files = embedded_sources();
  const auto file = std::ranges::find(files, path, &SourceFile::path);
  require(file != files.end(), "there is no Metal source named {}", path);
  return *file;
}

}  // namespace skerry::metal
