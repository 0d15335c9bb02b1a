#include "text/jinja/print.h"

#include <fmt/format.h>

#include <cmath>

#include "base/error.h"
#include "text/jinja/builtins.h"
#include "text/jinja/strings.h"

namespace skerry::jinja {
namespace {

constexpr size_t npos = std::string_view::npos;

std::string spell_real(double number) {
  if (std::isnan(number)) return "nan";
  std::string digits = fmt::format("{}", number);
  if (digits.find_first_not_of("-0123456789") == npos) digits += ".0";
  return digits;
}

// Writes the text between quotes. `escape` spells a character, or returns nothing to leave it as it is.
template <class Escape>
void write_quoted(Text& out, const Text& text, char quote, Escape escape) {
  out.append({&quote, 1});
  text.for_each_character([&](const Character& character) {
    const size_t common = std::u32string_view(U"\\\n\r\t").find(character.code);
    std::string spelling;
    if (common != npos || character.code == static_cast<char32_t>(quote)) {
      spelling = {'\\', common != npos ? "\\nrt"[common] : quote};
    } else if (character.code < ' ' || character.code > '~') {
      spelling = escape(static_cast<uint32_t>(character.code));
    }
    out.append(spelling.empty() ? character.bytes : spelling, character.origin);
  });
  out.append({&quote, 1});
}

std::string python_escape(uint32_t code) {
  if (is_printable(code)) return {};
  if (code <= 0xff) return fmt::format("\\x{:02x}", code);
  return code <= 0xffff ? fmt::format("\\u{:04x}", code) : fmt::format("\\U{:08x}", code);
}

std::string json_escape(uint32_t code, bool ascii_only) {
  if (code == '\b') return "\\b";
  if (code == '\f') return "\\f";
  if (code >= ' ' && !ascii_only) return {};
  if (code <= 0xffff) return fmt::format("\\u{:04x}", code);
  return fmt::format("\\u{:04x}\\u{:04x}", 0xd800 + ((code - 0x10000) >> 10), 0xdc00 + (code & 0x3ff));
}

void write_repr(Text& out, const Value& value);

void write_list_repr(Text& out, const Value& value) {
  const List& list = value.list();
  if (list.flavor() == List::Flavor::range) {
    const auto bounds = list.range_bounds();
    out.append(fmt::format("range({}, {}", bounds[0].integer(), bounds[1].integer()));
    return out.append(bounds[2].integer() == 1 ? ")" : fmt::format(", {})", bounds[2].integer()));
  }
  const bool tuple = list.flavor() == List::Flavor::tuple;
  if (list.is_view()) out.append(fmt::format("{}(", value.type_name()));
  out.append(tuple ? "(" : "[");
  for (int64_t i = 0; i < list.size(); ++i) {
    if (i > 0) out.append(", ");
    write_repr(out, list[i]);
  }
  out.append(!tuple ? "]" : list.size() == 1 ? ",)" : ")");
  if (list.is_view()) out.append(")");
}

void write_repr(Text& out, const Value& value) {
  spend_steps(2);
  switch (value.kind()) {
    case Kind::undefined:
      return out.append("Undefined");
    case Kind::none:
      return out.append("None");
    case Kind::boolean:
      return out.append(value.truthy() ? "True" : "False");
    case Kind::integer:
      return out.append(std::to_string(value.integer()));
    case Kind::real:
      return out.append(spell_real(value.real()));
    case Kind::string: {
      const bool double_quotes = value.view().find('\'') != npos && value.view().find('"') == npos;
      if (value.is_markup()) out.append("Markup(");
      write_quoted(out, value.text(), double_quotes ? '"' : '\'', python_escape);
      return out.append(value.is_markup() ? ")" : "");
    }
    case Kind::list:
      return write_list_repr(out, value);
    case Kind::dict:
      out.append("{");
      for (const Dict::Entry& entry : value.dict().entries()) {
        if (&entry != value.dict().entries().data()) out.append(", ");
        write_repr(out, entry.key);
        out.append(": ");
        write_repr(out, entry.value);
      }
      return out.append("}");
    case Kind::object:
      if (!value.object().digits().empty()) return out.append(value.object().digits());
      return out.append(fmt::format("<{}>", value.type_name()));
  }
}

struct JsonWriter {
  const JsonStyle& style;
  Text out;
  int level = 0;

  void write(const Value& value) {
    spend_steps(2);
    if (value.is(Kind::string)) {
      write_quoted(out, value.text(), '"', [&](uint32_t code) { return json_escape(code, style.ascii_only); });
    } else if (value.is(Kind::dict)) {
      write_dict(value.dict());
    } else if (value.is(Kind::list) && value.list().flavor() <= List::Flavor::tuple) {
      write_items("[", value.list().size(), "]", [&](int64_t i) { write(value.list()[i]); });
    } else {
      write_scalar(value);
    }
  }

  void write_scalar(const Value& value) {
    if (value.is(Kind::none)) return out.append("null");
    if (value.is(Kind::boolean)) return out.append(value.truthy() ? "true" : "false");
    if (value.is(Kind::object) && !value.object().digits().empty()) return write_repr(out, value);
    if (!value.is_number()) value.reject("a value that JSON can hold");
    if (std::isnan(value.real())) return out.append("NaN");
    if (std::isinf(value.real())) return out.append(value.real() < 0 ? "-Infinity" : "Infinity");
    write_repr(out, value);
  }

  void write_dict(const Dict& dict) {
    const auto entries = dict.entries();
    std::vector<int64_t> order;
    if (style.sort_keys) order = sorted_order(std::ssize(entries), [&](int64_t i) { return entries[i].key; }, false);
    write_items("{", std::ssize(entries), "}", [&](int64_t i) {
      const auto& [key, value] = entries[style.sort_keys ? order[i] : i];
      if (key.is(Kind::string)) {
        write(key);
      } else {
        out.append("\"");
        write_scalar(key);
        out.append("\"");
      }
      out.append(style.key_separator);
      write(value);
    });
  }

  template <class WriteItem>
  void write_items(std::string_view open, int64_t count, std::string_view close, WriteItem write_item) {
    out.append(open);
    ++level;
    for (int64_t i = 0; i < count; ++i) {
      if (i > 0) out.append(style.item_separator);
      break_line();
      write_item(i);
    }
    --level;
    if (count > 0) break_line();
    out.append(close);
  }

  void break_line() {
    if (!style.indent) return;
    out.append("\n");
    out.append_repeated(*style.indent, level);
  }
};

}  // namespace

void print(Text& out, const Value& value) {
  if (value.is(Kind::string)) {
    out.append(value.text());
  } else if (!value.is(Kind::undefined)) {
    write_repr(out, value);
  }
}

Text to_text(const Value& value) {
  Text out;
  print(out, value);
  return out;
}

Text repr(const Value& value) {
  Text out;
  write_repr(out, value);
  return out;
}

Text to_json(const Value& value, const JsonStyle& style) {
  JsonWriter writer{style};
  writer.write(value);
  return std::move(writer.out);
}

}  // namespace skerry::jinja
