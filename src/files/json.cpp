#include "files/json.h"

#include <nlohmann/json.hpp>

#include "files/file_checks.h"

namespace skerry {
namespace {

using nlohmann::json;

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

void empty_out(json& value) {
  if (!value.is_structured()) return;
  for (json& part : value) empty_out(part);
  value.clear();
}

}  // namespace

void FreeFromTheLeaves::operator()(json* root) const {
  empty_out(*root);
  delete root;
}

JsonTree parse_json(std::string_view text) {
  refuse_lookalike(text);
  require_within_limits(text);
  // Unlike json::parse, this leaves an unfinished tree with its owner.
  JsonTree tree(new json);
  nlohmann::detail::json_sax_dom_parser<json, decltype(nlohmann::detail::input_adapter(text))> builder(*tree);
  try {
    json::sax_parse(text, &builder);
  } catch (const json::exception& error) {
    fail("this is not valid JSON: {:.300}", error.what());
  }
  return tree;
}

JsonTree read_json_object(const std::filesystem::path& path) {
  const MappedFile file(path);
  return naming_file(path, [&] {
    JsonTree tree = parse_json(file.text());
    require(tree->is_object(), "expected a JSON object, got a JSON {}", tree->type_name());
    return tree;
  });
}

const json& json_member(const json& object, std::string_view key) {
  static const json null;
  const auto member = object.find(key);
  return member == object.end() ? null : *member;
}

std::string json_text(const json& object, std::string_view key) {
  const json& member = json_member(object, key);
  require(member.is_string(), "an entry has no {}", key);
  return member.get<std::string>();
}

int64_t json_integer(const json& value) {
  if (!value.is_number_integer()) fail("expected an integer, got {:.100}", value.dump());
  return value.get<int64_t>();
}

}  // namespace skerry
