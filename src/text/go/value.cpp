#include "text/go/value.h"

#include <fmt/format.h>

#include <algorithm>
#include <charconv>
#include <cmath>
#include <utility>

#include "text/jinja/print.h"

namespace skerry::go {
namespace {

using jinja::Origin;
using jinja::Text;
using Kind = Value::Kind;
using Spelling = Value::Spelling;

// The shortest digits that read back, with an exponent only below `least` or from 1e21.
std::string float_text(double number, double least) {
  const bool is_fixed = number == 0 || (std::abs(number) >= least && std::abs(number) < 1e21);
  char digits[64];
  const auto form = is_fixed ? std::chars_format::fixed : std::chars_format::scientific;
  return {digits, std::to_chars(digits, std::end(digits), number, form).ptr};
}

void append_scalar(std::string& out, const jinja::Value& value) {
  if (value.is(jinja::Kind::real)) {
    std::string text = float_text(value.real(), 1e-6);
    if (const size_t at = text.find("e-0"); at != std::string::npos) text.erase(at + 2, 1);
    out += text;
    return;
  }
  // Go escapes what would be unsafe within HTML.
  jinja::to_json(value, {}).for_each_character([&](const jinja::Character& c) {
    const bool escaped = c.code == '<' || c.code == '>' || c.code == '&' || c.code == 0x2028 || c.code == 0x2029;
    out += escaped ? fmt::format("\\u{:04x}", uint32_t{c.code}) : c.bytes;
  });
}

void append_json(std::string& out, const Value& value) {
  jinja::spend_steps(1);
  if (value.kind == Kind::scalar || value.is_null) return append_scalar(out, value.scalar);
  if (value.spelling == Spelling::bare_if_single && value.members.size() == 1) {
    return append_json(out, value.members[0].value);
  }
  out += value.kind == Kind::list ? '[' : '{';
  const char* separator = "";
  for (const Member& member : value.members) {
    if (member.omits_empty && !member.value.truthy()) continue;
    out += std::exchange(separator, ",");
    if (value.kind != Kind::list) {
      append_scalar(out, member.json_name != nullptr ? Text(member.json_name) : member.name);
      out += ':';
    }
    append_json(out, member.value);
  }
  out += value.kind == Kind::list ? ']' : '}';
}

void print_scalar(Text& out, const jinja::Value& value) {
  if (value.is(jinja::Kind::none)) return out.append("<nil>");
  if (value.is(jinja::Kind::boolean)) return out.append(value.truthy() ? "true" : "false");
  if (value.is(jinja::Kind::real)) return out.append(float_text(value.real(), 1e-4));
  jinja::print(out, value);
}

}  // namespace

Value::Value(Kind kind, std::vector<Member> all, Spelling spelling)
    : kind(kind), spelling(spelling), owner(std::make_shared<const std::vector<Member>>(std::move(all))) {
  members = *owner;
}

bool Value::truthy() const { return kind == Kind::scalar ? scalar.truthy() : !members.empty(); }

const Value* Value::find(std::string_view name) const {
  jinja::spend_steps(members.size() / 8);
  const auto found = std::ranges::find(members, name, [](const Member& member) { return member.name.view(); });
  return found == members.end() ? nullptr : &found->value;
}

Value from_plain(const jinja::Value& value) {
  std::vector<Member> members;
  if (value.is(jinja::Kind::list)) {
    for (int64_t i = 0; i < value.list().size(); ++i) members.push_back({{}, from_plain(value.list()[i])});
    return {Kind::list, std::move(members)};
  }
  if (value.is(jinja::Kind::dict)) {
    for (const auto& [key, item] : value.dict().entries()) members.push_back({key.text(), from_plain(item)});
    std::ranges::sort(members, {}, [](const Member& member) { return member.name.view(); });
    return {Kind::map, std::move(members)};
  }
  return value.is(jinja::Kind::integer) ? jinja::Value(value.real()) : value;
}

void print(Text& out, const Value& value) {
  jinja::spend_steps(1);
  if (value.kind == Kind::scalar) return print_scalar(out, value.scalar);
  if (value.spelling == Spelling::as_json) {
    return out.append(value.kind == Kind::map && value.is_null ? Text("{}") : to_json(value));
  }
  const bool is_bare = value.spelling == Spelling::bare_if_single && value.members.size() < 2;
  if (!is_bare) out.append(value.kind == Kind::list ? "[" : value.kind == Kind::map ? "map[" : "{");
  const char* separator = "";
  for (const Member& member : value.members) {
    out.append(std::exchange(separator, " "));
    if (value.kind == Kind::map) {
      out.append(member.name);
      out.append(":");
    }
    print(out, member.value);
  }
  if (!is_bare) out.append(value.kind == Kind::record ? "}" : "]");
}

Text to_json(const Value& value) {
  std::string text;
  append_json(text, value);
  return Text(text, Origin::foreign);
}

}  // namespace skerry::go
