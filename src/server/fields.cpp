#include "server/fields.h"

#include <fmt/format.h>

#include <algorithm>

#include "server/http.h"

namespace skerry::server {

using Kind = Json::Kind;

// Messages, tools and their like. Each is copied several times on its way through a template.
constexpr size_t kMaxObjects = 1 << 16;

Fields::Fields(const Json& json, std::string path) : json_(&json), path_(std::move(path)) {
  require(json.is_object() || json.is_null(), "{}: expected an object, got a JSON {}",
          path_.empty() ? "the body" : path_, json.kind_name());
}

std::string Fields::path_to(std::string_view key) const {
  return fmt::format("{}{}{:.100}", path_, path_.empty() ? "" : ".", key);
}

void Fields::refuse(std::string_view key, std::string_view why) const {
  throw HttpError(400, fmt::format("{}: {}", path_to(key), why), {{"param", path_to(key)}});
}

void Fields::unsupported(std::string_view key) const {
  refuse(key, fmt::format("{:.100} is not supported", (*json_)[key].dump()));
}

const Json& Fields::take(std::string_view key) {
  read_.push_back(key);
  return (*json_)[key];
}

const Json& Fields::take(std::string_view key, Kind kind, std::string_view expected) {
  const Json& value = take(key);
  if (value.is_null() || value.kind() == kind) return value;
  refuse(key, fmt::format("expected {}, got a JSON {}", expected, value.kind_name()));
}

std::optional<std::string> Fields::string(std::string_view key) {
  const Json& value = take(key, Kind::string, "a string");
  return value.is_null() ? std::nullopt : std::optional(value.text());
}

std::string Fields::required_string(std::string_view key) {
  std::optional<std::string> value = string(key);
  if (!value) refuse(key, "is required");
  return std::move(*value);
}

std::optional<bool> Fields::boolean(std::string_view key) {
  const Json& value = take(key, Kind::boolean, "true or false");
  return value.is_null() ? std::nullopt : std::optional(value.is_true());
}

std::optional<int> Fields::integer(std::string_view key, int lowest, int highest) {
  const Json& value = take(key, Kind::number, "a whole number");
  if (value.is_null()) return std::nullopt;
  const std::optional<int64_t> whole = value.integer();
  if (whole && *whole >= lowest && *whole <= highest) return static_cast<int>(*whole);
  refuse(key, fmt::format("expected a whole number from {} to {}, got {:.100}", lowest, highest, value.text()));
}

std::optional<float> Fields::number(std::string_view key) {
  const Json& value = take(key, Kind::number, "a number");
  return value.is_null() ? std::nullopt : std::optional<float>(std::clamp(value.number(), -1e38, 1e38));
}

std::vector<std::string> Fields::strings(std::string_view key) {
  if (const Json& one = take(key); one.is_string()) return {one.text()};
  std::vector<std::string> texts;
  for (const Json& item : take(key, Kind::array, "a string or an array").items()) {
    if (!item.is_string()) refuse(key, fmt::format("expected strings, got a JSON {}", item.kind_name()));
    texts.push_back(item.text());
  }
  return texts;
}

const Json& Fields::array(std::string_view key) { return take(key, Kind::array, "an array"); }

Fields Fields::object(std::string_view key) { return Fields(take(key), path_to(key)); }

std::vector<Fields> Fields::objects(std::string_view key) {
  if (array(key).size() > kMaxObjects) refuse(key, fmt::format("the limit is {} items", kMaxObjects));
  std::vector<Fields> objects;
  for (const Json& item : array(key).items())
    objects.emplace_back(item, fmt::format("{}[{}]", path_to(key), objects.size()));
  return objects;
}

void Fields::skip(Keys keys) { read_.insert(read_.end(), keys); }

void Fields::only(std::string_view key, const std::vector<Json>& values) {
  const Json& given = take(key);
  const auto same = [&](const Json& value) {
    return value.is_number() ? given.is_number() && value.number() == given.number() : value.dump() == given.dump();
  };
  if (!given.is_null() && std::ranges::none_of(values, same)) unsupported(key);
}

void Fields::finish() const {
  for (size_t i = 0; i < json_->size(); ++i) {
    const std::string& key = json_->keys()[i];
    if (!json_->items()[i].is_null() && std::ranges::count(read_, key) == 0)
      refuse(key, "this option is not supported");
  }
}

}  // namespace skerry::server
