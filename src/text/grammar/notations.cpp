#include "text/grammar/notations.h"

#include <fmt/format.h>

#include <algorithm>
#include <charconv>
#include <map>
#include <optional>

#include "base/error.h"
#include "text/tokenizer/utf8.h"

namespace skerry::grammar {
namespace {

constexpr int kMaxDepth = 200;

Characters only(char32_t code) { return {{{code, code}}}; }

// What the two notations share: alternatives, groups, counts, classes and escapes.
class Notation {
 public:
  Notation(Rules& rules, std::string_view name, std::string_view source)
      : rules_(rules), rest_(source), name_(name), source_(source) {}
  virtual ~Notation() = default;

 protected:
  virtual Id atom() = 0;
  virtual bool ends_sequence() { return rest_.empty() || rest_[0] == '|' || rest_[0] == ')'; }
  virtual void skip_space(bool /*lines*/) {}
  virtual void after_count() {}
  virtual std::optional<Characters> named_class() { return std::nullopt; }

  [[noreturn]] void refuse(std::string_view why) const {
    const std::string_view read = source_.substr(0, source_.size() - rest_.size());
    fail("{}, line {}, column {}: {}", name_, std::ranges::count(read, '\n') + 1, read.size() - read.rfind('\n'), why);
  }

  bool skip(std::string_view text) {
    if (!rest_.starts_with(text)) return false;
    rest_.remove_prefix(text.size());
    return true;
  }

  void expect(std::string_view text) {
    if (!skip(text)) refuse(fmt::format("expected {}", text));
  }

  Id alternatives() {
    std::vector<Id> choices;
    do {
      skip_space(true);
      std::vector<Id> parts;
      while (!ends_sequence()) parts.push_back(counted(atom()));
      choices.push_back(rules_.sequence(std::move(parts)));
    } while (skip("|"));
    return rules_.choice(std::move(choices));
  }

  // These two follow the opening bracket.
  Id group() {
    if (++depth_ > kMaxDepth) refuse(fmt::format("groups nest past the limit of {} levels", kMaxDepth));
    const Id inner = alternatives();
    expect(")");
    --depth_;
    return inner;
  }

  Characters character_class() {
    const bool negated = skip("^");
    Characters characters;
    while (!skip("]")) {
      if (const std::optional<Characters> named = named_class()) {
        characters.add(*named);
        continue;
      }
      const char32_t first = character(), last = !rest_.starts_with("-]") && skip("-") ? character() : first;
      if (last < first) refuse("the range runs backwards");
      characters.ranges.push_back({first, last});
    }
    return negated ? characters.complement() : characters;
  }

  char32_t character() {
    const bool escaped = skip("\\");
    if (rest_.empty()) refuse("unexpected end");
    const Utf8Character next = first_character(rest_);
    rest_.remove_prefix(next.size);
    if (!escaped || next.size > 1) return next.code;
    const char letter = static_cast<char>(next.code);
    if (const size_t i = std::string_view("nrtfv").find(letter); i != std::string_view::npos) return "\n\r\t\f\v"[i];
    if (const size_t i = std::string_view("xuU").find(letter); i != std::string_view::npos) return hexadecimal(2 << i);
    if (std::isalnum(static_cast<uint8_t>(letter)) != 0) refuse(fmt::format("\\{} is not supported", letter));
    return next.code;
  }

  Rules& rules_;
  std::string_view rest_;
  int depth_ = 0;

 private:
  char32_t hexadecimal(size_t digits) {
    uint32_t code = 0;
    const std::string_view text = rest_.substr(0, digits);
    const size_t read = std::from_chars(text.data(), text.data() + text.size(), code, 16).ptr - text.data();
    if (read != digits || code > 0x10FFFF) refuse(fmt::format("expected a code of {} digits", digits));
    rest_.remove_prefix(digits);
    return code;
  }

  int count() {
    skip_space(true);
    int value = 0;
    const auto [end, error] = std::from_chars(rest_.data(), rest_.data() + rest_.size(), value);
    if (error != std::errc() || value < 0) refuse("expected a count");
    rest_.remove_prefix(end - rest_.data());
    skip_space(true);
    return value;
  }

  Id counted(Id part) {
    for (;; after_count()) {
      skip_space(depth_ > 0);
      if (skip("*")) {
        part = rules_.repeat(part);
      } else if (skip("+")) {
        part = rules_.repeat(part, 1);
      } else if (skip("?")) {
        part = rules_.optional(part);
      } else if (skip("{")) {
        const int least = count();
        int most = least;
        if (skip(",")) {
          skip_space(true);
          most = rest_.starts_with('}') ? kUnlimited : count();
        }
        expect("}");
        part = rules_.repeat(part, least, most);
      } else {
        return part;
      }
    }
  }

  std::string_view name_, source_;
};

class Gbnf : public Notation {
 public:
  Gbnf(Rules& rules, std::string_view source) : Notation(rules, "the grammar", source) {}

  Id read() {
    skip("\xEF\xBB\xBF");
    for (skip_space(true); !rest_.empty(); skip_space(true)) {
      const Id rule = named_rule();
      skip_space(false);
      expect("::=");
      rules_.define(rule, alternatives());
    }
    require(names_.contains("root"), "the grammar has no rule named root");
    for (const auto& [name, rule] : names_) {
      require(!rules_.expressions()[rule].parts.empty(), "the grammar does not define the rule {:.100}", name);
    }
    return names_.at("root");
  }

 private:
  bool ends_sequence() override { return Notation::ends_sequence() || rest_[0] == '\n'; }

  void skip_space(bool lines) override {
    while (!rest_.empty()) {
      if (rest_[0] == '#') {
        rest_.remove_prefix(std::min(rest_.find('\n'), rest_.size()));
      } else if (!skip(" ") && !skip("\t") && !skip("\r") && !(lines && skip("\n"))) {
        return;
      }
    }
  }

  Id atom() override {
    if (skip("(")) return group();
    if (skip("[")) return rules_.character(character_class());
    if (skip(".")) return rules_.character(Characters().complement());
    if (skip("<") || skip("!<")) refuse("references to tokens are not supported");
    if (!skip("\"")) return named_rule();
    std::string text;
    while (!skip("\"")) append_utf8(character(), text);
    return rules_.text(text);
  }

  Id named_rule() {
    const auto in_name = [](uint8_t byte) { return std::isalnum(byte) != 0 || byte == '-' || byte == '_'; };
    const std::string_view name(rest_.begin(), std::ranges::find_if_not(rest_, in_name));
    if (name.empty()) refuse("expected the name of a rule");
    skip(name);
    const auto [place, is_new] = names_.try_emplace(name);
    if (is_new) place->second = rules_.declare();
    return place->second;
  }

  std::map<std::string_view, Id> names_;
};

class Pattern : public Notation {
 public:
  Pattern(Rules& rules, std::string_view source, const std::function<Id(const Characters&)>& spell)
      : Notation(rules, "the pattern", source), spell_(spell) {}

  Id read() {
    const Id whole = alternatives();
    if (!rest_.empty()) refuse("unexpected )");
    return whole;
  }

 private:
  void after_count() override { skip("?"); }  // a lazy count matches the same texts

  std::optional<Characters> named_class() override {
    if (rest_.size() < 2 || rest_[0] != '\\') return std::nullopt;
    const size_t index = std::string_view("dwsDWS").find(rest_[1]);
    if (index == std::string_view::npos) return std::nullopt;
    rest_.remove_prefix(2);
    Characters classes[] = {
        {{{'0', '9'}}}, {{{'0', '9'}, {'A', 'Z'}, {'_', '_'}, {'a', 'z'}}}, {{{'\t', '\r'}, {' ', ' '}}}};
    if (index < 3) return classes[index];
    // Validators disagree on which other characters are spaces, so \s gives none of those and \S gives none either.
    classes[2].add({{{0x1C, 0x1F}, {0x85, 0x85}, {0xA0, 0xA0}, {0x1680, 0x1680}, {0x2000, 0x200A}, {0x2028, 0x2029}}});
    classes[2].add({{{0x202F, 0x202F}, {0x205F, 0x205F}, {0x3000, 0x3000}, {0xFEFF, 0xFEFF}}});
    return classes[index - 3].complement();
  }

  Id atom() override {
    if (skip("^") || skip("$")) return Rules::kEmpty;
    if (skip("(?:")) return group();
    if (skip("(?")) refuse("look-arounds, flags and named groups are not supported");
    if (skip("(")) return group();
    if (skip("[")) return spell_(character_class());
    if (skip(".")) return spell_(Characters{{{'\n', '\n'}, {'\r', '\r'}, {0x2028, 0x2029}}}.complement());
    const std::optional<Characters> named = named_class();
    return spell_(named ? *named : only(character()));
  }

  const std::function<Id(const Characters&)>& spell_;
};

}  // namespace

Id add_gbnf(Rules& rules, std::string_view source) { return Gbnf(rules, source).read(); }

Id add_pattern(Rules& rules, std::string_view pattern, const std::function<Id(const Characters&)>& spell) {
  return Pattern(rules, pattern, spell).read();
}

}  // namespace skerry::grammar
