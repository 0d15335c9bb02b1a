#pragma once

#include <limits>

#include "text/json.h"

namespace skerry::server {

// Reads an object of a request. A member that is null counts as absent, and a fault is an Error that names the member.
class Fields {
 public:
  using Keys = std::initializer_list<std::string_view>;
  static constexpr int kMaxInt = std::numeric_limits<int>::max();

  // The JSON must outlive this.
  explicit Fields(const Json& json, std::string path = "");

  const Json& take(std::string_view key);
  std::optional<std::string> string(std::string_view key);
  std::string required_string(std::string_view key);
  std::optional<bool> boolean(std::string_view key);
  std::optional<int> integer(std::string_view key, int lowest, int highest = kMaxInt);
  std::optional<float> number(std::string_view key);
  std::vector<std::string> strings(std::string_view key);  // one, or an array
  const Json& array(std::string_view key);
  Fields object(std::string_view key);
  std::vector<Fields> objects(std::string_view key);

  // For members that have no bearing on the answer.
  void skip(Keys keys);
  // For an option that is honoured only at these values.
  void only(std::string_view key, const std::vector<Json>& values);
  // Refuses a member that nothing has read.
  void finish() const;

  [[noreturn]] void refuse(std::string_view key, std::string_view why) const;
  [[noreturn]] void unsupported(std::string_view key) const;  // with its value

  const Json& json() const { return *json_; }

 private:
  const Json& take(std::string_view key, Json::Kind kind, std::string_view expected);
  std::string path_to(std::string_view key) const;

  const Json* json_;
  std::string path_;
  std::vector<std::string_view> read_;  // the keys are literals
};

}  // namespace skerry::server
