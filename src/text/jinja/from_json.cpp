#include "text/jinja/from_json.h"

#include <nlohmann/json.hpp>

#include "base/error.h"

namespace skerry::jinja {
namespace {

// Ample for any text that fits the limit on memory.
constexpr int64_t kSteps = 100'000'000;

// Schemas give bounds such as 2^64 - 1, which must be written back as they came.
class LargeInteger : public Object {
 public:
  explicit LargeInteger(std::string digits) : digits_(std::move(digits)) {}
  std::string_view type_name() const override { return "large int"; }
  std::string_view digits() const override { return digits_; }

 private:
  std::string digits_;
};

// Receives the parser's events. No tree of JSON is built, so the limits apply as the text is read.
class Builder {
 public:
  bool null() { return add(nullptr); }
  bool boolean(bool value) { return add(value); }
  bool number_integer(int64_t value) { return add(value); }
  bool number_unsigned(uint64_t value) { return value <= INT64_MAX ? add(value) : add_large(std::to_string(value)); }
  bool number_float(double value, const std::string& spelling) {
    return spelling.find_first_not_of("-0123456789") == std::string::npos ? add_large(spelling) : add(value);
  }
  bool string(const std::string& value) { return add(Text(value, Origin::foreign)); }
  bool binary(const nlohmann::json::binary_t&) { return false; }
  bool key(const std::string& name) { return string(name); }
  bool start_object(size_t) { return open(); }
  bool start_array(size_t) { return open(); }
  bool end_array() { return add(close()); }

  bool end_object() {
    const List keys_and_values = close();
    Dict dict;
    for (int64_t i = 0; i < keys_and_values.size(); i += 2) dict.set(keys_and_values[i], keys_and_values[i + 1]);
    return add(std::move(dict));
  }

  bool parse_error(size_t position, const std::string&, const nlohmann::json::exception&) {
    fail("the JSON is malformed at byte {}", position);
  }

  Value result() const { return open_.front()[0]; }

 private:
  bool add(Value value) {
    open_.back().push(std::move(value));
    return true;
  }

  bool add_large(std::string digits) { return add(std::make_shared<LargeInteger>(std::move(digits))); }

  bool open() {
    require(open_.size() < kMaxValueDepth, "the JSON nests past the limit of {} levels", kMaxValueDepth);
    open_.emplace_back();
    return true;
  }

  List close() {
    List items = std::move(open_.back());
    open_.pop_back();
    return items;
  }

  std::vector<List> open_{1};
};

}  // namespace

Value from_json(std::string_view json) {
  require(json.size() <= kMaxStringBytes, "the JSON is longer than the limit of {} MiB", kMaxStringBytes >> 20);
  const Budget budget(kSteps);
  Builder builder;
  nlohmann::json::sax_parse(json, &builder);
  return builder.result();
}

}  // namespace skerry::jinja
