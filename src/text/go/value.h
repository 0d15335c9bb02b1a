// The data of a Go template, and how Go spells it. Strings remember their origin, as in a Jinja template.
#pragma once

#include <memory>
#include <span>
#include <string_view>
#include <vector>

#include "text/jinja/value.h"

namespace skerry::go {

struct Member;

struct Value {
  enum class Kind { scalar, list, map, record };
  // A Go type may have methods that spell it in its own way.
  enum class Spelling { plain, as_json, bare_if_single };

  Value() = default;  // nil
  Value(jinja::Value value) : scalar(std::move(value)) {}
  Value(Kind kind, std::vector<Member> all, Spelling spelling = Spelling::plain);

  bool is(jinja::Kind wanted) const { return kind == Kind::scalar && scalar.is(wanted); }
  bool truthy() const;
  const Value* find(std::string_view name) const;

  Kind kind = Kind::scalar;
  Spelling spelling = Spelling::plain;
  bool is_null = false;  // a list or map that was never made, which JSON tells from an empty one
  jinja::Value scalar = nullptr;
  std::span<const Member> members;
  std::shared_ptr<const std::vector<Member>> owner;
};

struct Member {
  jinja::Text name;  // a map's key, or a record's field
  Value value;
  const char* json_name = nullptr;  // where it is not `name`
  bool omits_empty = false;         // in JSON
};

// As Go decodes JSON into `any`: with sorted keys, and every number a float.
Value from_plain(const jinja::Value& value);

// As fmt's %v.
void print(jinja::Text& out, const Value& value);

// As encoding/json. All of it is foreign.
jinja::Text to_json(const Value& value);

}  // namespace skerry::go
