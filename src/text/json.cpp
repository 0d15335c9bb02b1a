#include "text/json.h"

#include <fmt/format.h>

#include <charconv>
#include <cmath>
#include <nlohmann/json.hpp>

#include "base/error.h"
#include "base/parse_double.h"
#include "text/tokenizer/utf8.h"

namespace skerry {
namespace {

void write_string(std::string_view text, std::string& out) {
  constexpr std::string_view kEscaped = "\"\\\n\r\t", kEscapes = "\"\\nrt";
  out += '"';
  for (const char byte : to_valid_utf8(text)) {
    if (byte != '"' && byte != '\\' && static_cast<uint8_t>(byte) >= ' ') {
      out += byte;
    } else if (const size_t known = kEscaped.find(byte); known != std::string_view::npos) {
      out += {'\\', kEscapes[known]};
    } else {
      out += fmt::format("\\u{:04x}", byte);
    }
  }
  out += '"';
}

}  // namespace

// Receives the parser's events, so that the limits apply as the text is read.
class Json::Reader {
 public:
  bool null() { return add({}); }
  bool boolean(bool value) { return add(value); }
  bool number_integer(int64_t value) { return add(value); }
  bool number_unsigned(uint64_t value) { return add(Json(Kind::number, std::to_string(value))); }
  bool number_float(double, const std::string& spelling) { return add(Json(Kind::number, spelling)); }
  bool string(std::string& value) { return add(std::move(value)); }
  bool binary(const nlohmann::json::binary_t&) { return false; }
  bool start_object(size_t) { return open(object()); }
  bool start_array(size_t) { return open(array()); }
  bool end_object() { return end_array(); }

  bool key(const std::string& name) {
    open_.back().keys_.push_back(name);
    return true;
  }

  bool end_array() {
    Json closed = std::move(open_.back());
    open_.pop_back();
    return add(std::move(closed));
  }

  bool parse_error(size_t position, const std::string&, const nlohmann::json::exception&) {
    fail("the JSON is malformed at byte {}", position);
  }

  Json result() { return std::move(open_.front().items_.front()); }

 private:
  bool add(Json value) {
    require(++values_ <= kMaxValues, "the JSON holds more than the limit of {} values", kMaxValues);
    open_.back().push(std::move(value));
    return true;
  }

  bool open(Json container) {
    require(open_.size() <= kMaxDepth, "the JSON nests past the limit of {} levels", kMaxDepth);
    open_.push_back(std::move(container));
    return true;
  }

  std::vector<Json> open_ = std::vector<Json>(1);
  int values_ = 0;
};

Json Json::parse(std::string_view text) {
  Reader reader;
  nlohmann::json::sax_parse(text, &reader);
  return reader.result();
}

std::optional<Json> Json::try_parse(std::string_view text) {
  try {
    return std::optional<Json>(std::in_place, parse(text));
  } catch (const Error&) {
    return std::nullopt;
  }
}

Json Json::object() { return Json(Kind::object, ""); }
Json Json::array() { return Json(Kind::array, ""); }
Json Json::array_of(Json only) { return std::move(array().push(std::move(only))); }

Json::Json() = default;
Json::Json(Kind kind, std::string text) : kind_(kind), text_(std::move(text)) {}
Json::Json(std::nullptr_t) {}
Json::Json(bool value) : Json(Kind::boolean, value ? "true" : "false") {}
Json::Json(int64_t value) : Json(Kind::number, std::to_string(value)) {}
Json::Json(float value) : Json(std::isfinite(value) ? Json(Kind::number, fmt::format("{}", value)) : Json()) {}
Json::Json(double value) : Json(std::isfinite(value) ? Json(Kind::number, fmt::format("{}", value)) : Json()) {}
Json::Json(std::string value) : Json(Kind::string, std::move(value)) {}
Json::Json(std::string_view value) : Json(std::string(value)) {}
Json::Json(const char* value) : Json(std::string(value)) {}

Json::Json(std::initializer_list<Member> members) : kind_(Kind::object) {
  keys_.reserve(members.size());
  items_.reserve(members.size());
  for (const Member& member : members) add(std::string(member.key), member.value);
}

Json::Json(const Json& other) = default;
Json::Json(Json&& other) noexcept = default;
Json& Json::operator=(const Json& other) = default;
Json& Json::operator=(Json&& other) noexcept = default;
Json::~Json() = default;

std::string_view Json::kind_name() const {
  constexpr std::string_view kNames[] = {"null", "boolean", "number", "string", "array", "object"};
  return kNames[static_cast<int>(kind_)];
}

double Json::number() const {
  double value = 0;
  if (is_number()) parse_double(text_.data(), text_.data() + text_.size(), value);
  return value;
}

std::optional<int64_t> Json::integer() const {
  if (!is_number()) return std::nullopt;
  int64_t value = 0;
  const auto [end, error] = std::from_chars(text_.data(), text_.data() + text_.size(), value);
  if (error == std::errc() && end == text_.data() + text_.size()) return value;
  const double real = number();
  return real == std::trunc(real) && std::abs(real) < 0x1p63 ? std::optional<int64_t>(real) : std::nullopt;
}

const Json* Json::find(std::string_view key) const {
  for (size_t i = keys_.size(); i-- > 0;) {
    if (keys_[i] == key) return &items_[i];
  }
  return nullptr;
}

const Json& Json::operator[](std::string_view key) const {
  static const Json absent;
  const Json* value = find(key);
  return value != nullptr ? *value : absent;
}

Json& Json::set(std::string_view key, Json value) {
  const Json* old = find(key);
  if (old == nullptr) return add(std::string(key), std::move(value));
  items_[old - items_.data()] = std::move(value);
  return *this;
}

Json& Json::add(std::string key, Json value) {
  keys_.push_back(std::move(key));
  return push(std::move(value));
}

Json& Json::push(Json value) {
  items_.push_back(std::move(value));
  return *this;
}

std::string Json::dump() const {
  std::string out;
  write(out);
  return out;
}

void Json::write(std::string& out) const {
  if (is_string()) return write_string(text_, out);
  if (!is_array() && !is_object()) {
    out += is_null() ? "null" : text_;
    return;
  }
  out += is_object() ? '{' : '[';
  for (size_t i = 0; i < items_.size(); ++i) {
    if (i > 0) out += ',';
    if (is_object()) {
      write_string(keys_[i], out);
      out += ':';
    }
    items_[i].write(out);
  }
  out += is_object() ? '}' : ']';
}

}  // namespace skerry
