#include "files/json.h"

#include <nlohmann/json.hpp>

#include "files/file_checks.h"

namespace skerry {
namespace {

constexpr int64_t kMaxDepth = 64;
constexpr int64_t kMaxValues = 1 << 22;  // a value of two bytes can take a hundred once parsed

// The parser's own hook for this takes quadratic time on large objects.
void require_within_limits(std::string_view text) {
  require(text.size() <= kMaxHeaderBytes, "{} bytes of JSON are past the limit of {} MiB", text.size(),
          kMaxHeaderBytes >> 20);
  int64_t depth = 0, values = 0;
  bool in_string = false;
  for (size_t i = 0; i < text.size(); ++i) {
    const char c = text[i];
    if (c == '"') {
      in_string = !in_string;
    } else if (in_string) {
      i += c == '\\';
    } else if (c == '[' || c == '{') {
      require(++depth <= kMaxDepth, "the JSON is nested more than {} deep", kMaxDepth);
      ++values;
    } else if (c == ']' || c == '}') {
      --depth;
    } else if (c == ',') {
      ++values;
    }
  }
  require(values <= kMaxValues, "the JSON holds {} values; the limit is {}", values, kMaxValues);
}

}  // namespace

nlohmann::json parse_json(std::string_view text) {
  refuse_lookalike(text);
  require_within_limits(text);
  try {
    return nlohmann::json::parse(text);
  } catch (const nlohmann::json::exception& error) {
    fail("this is not valid JSON: {:.300}", error.what());
  }
}

nlohmann::json read_json_object(const std::filesystem::path& path) {
  const MappedFile file(path);
  return naming_file(path, [&] {
    nlohmann::json value = parse_json(file.text());
    require(value.is_object(), "expected a JSON object, got a JSON {}", value.type_name());
    return value;
  });
}

}  // namespace skerry
