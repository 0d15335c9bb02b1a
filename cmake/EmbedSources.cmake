# Writes `output`, which defines metal::embedded_sources() with the text of each of `files`.
set(entries "")
foreach(file IN LISTS files)
  file(READ "${file}" text)
  string(REGEX REPLACE "^.*/(src|layers/portable)/" "" path "${file}")
  string(APPEND entries "{\"${path}\", R\"embedded(${text})embedded\"sv},\n")
endforeach()
file(WRITE "${output}" "#include \"backends/metal/sources.h\"
namespace skerry::metal {
using namespace std::string_view_literals;
constexpr SourceFile kFiles[] = {\n${entries}};
std::span<const SourceFile> embedded_sources() { return kFiles; }
}\n")
