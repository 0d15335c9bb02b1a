#include <algorithm>
#include <cctype>
#include <charconv>

#include "base/error.h"
#include "text/go/syntax.h"

namespace skerry::go {
namespace {

using jinja::Text;
constexpr std::string_view kSpace = " \t\r\n";

// Of each node that may be held: a vector has room to spare, and a template of one turn is kept twice.
constexpr size_t kCopies = 3;

class Parser {
 public:
  explicit Parser(std::string_view source) : source_(source), rest_(source) {}

  Body all() {
    try {
      Body body;
      const std::string_view end = statements(body);
      require(end.empty(), "there is no block for this '{}'", end);
      return body;
    } catch (const Error& error) {
      fail("line {}: {}", 1 + std::count(source_.begin(), source_.end() - rest_.size(), '\n'), error.what());
    }
  }

 private:
  static bool is_space(std::string_view text, size_t at) {
    return at < text.size() && kSpace.find(text[at]) != std::string_view::npos;
  }

  std::string_view take(size_t count) {
    const std::string_view taken = rest_.substr(0, count);
    rest_.remove_prefix(taken.size());
    return taken;
  }

  bool skip(std::string_view text) { return rest_.starts_with(text) && !take(text.size()).empty(); }
  void skip_space() { take(rest_.find_first_not_of(kSpace)); }
  void expect(std::string_view text) { require(skip(text), "expected '{}', got '{:.20}'", text, rest_); }

  std::string_view word() {
    const auto is_part = [](uint8_t c) { return std::isalnum(c) != 0 || c == '_' || c >= 0x80; };
    return take(std::ranges::find_if_not(rest_, is_part) - rest_.begin());
  }

  bool skip_keyword(std::string_view keyword) {
    const std::string_view before = rest_;
    skip_space();
    if (word() == keyword) return true;
    rest_ = before;
    return false;
  }

  void close() {
    skip_space();
    if (skip("-}}")) return skip_space();
    expect("}}");
  }

  // Up to the end of the source, or just past an `end` or an `else`, which it gives.
  std::string_view statements(Body& body) {
    const jinja::Nesting nesting;
    while (true) {
      memory_.grow(kCopies * 2 * sizeof(Statement));
      std::string_view text = take(rest_.find("{{"));
      const bool opens = skip("{{");
      if (is_space(rest_, 1) && skip("-")) text = text.substr(0, text.find_last_not_of(kSpace) + 1);
      if (!text.empty()) body.push_back({.value = {.literal = {Text(text)}}});
      if (!opens) return {};
      for (const std::string_view end : {"end", "else"}) {
        if (skip_keyword(end)) return end;
      }
      skip_space();
      if (skip("/*")) {
        take(rest_.find("*/"));
        expect("*/");
        close();
      } else {
        body.push_back(statement());
      }
    }
  }

  Statement statement() {
    using enum Statement::Type;
    const jinja::Nesting nesting;
    for (const char* keyword : {"define", "template", "block"}) {
      require(!skip_keyword(keyword), "'{}' is not supported", keyword);
    }
    Statement result{action};
    for (const auto& [keyword, type] : {std::pair{"if", branch},
                                        {"with", with},
                                        {"range", range},
                                        {"break", loop_break},
                                        {"continue", loop_continue}}) {
      if (result.type == action && skip_keyword(keyword)) result.type = type;
    }
    const bool jumps = result.type == loop_break || result.type == loop_continue;
    require(!jumps || loops_ > 0, "'break' and 'continue' must be within a 'range'");
    if (!jumps) {
      variables(result);
      result.value = pipeline();
    }
    close();
    if (result.type != action && !jumps) blocks(result);
    return result;
  }

  void blocks(Statement& owner) {
    const int loops = owner.type == Statement::Type::range ? 1 : 0;
    loops_ += loops;
    std::string_view end = statements(owner.body);
    loops_ -= loops;
    if (end == "else") {
      const std::string_view before = rest_;
      const bool chains = loops == 0 && skip_keyword(owner.type == Statement::Type::with ? "with" : "if");
      rest_ = before;
      if (chains) return owner.otherwise.push_back(statement());
      close();
      end = statements(owner.otherwise);
    }
    require(end == "end", "a block has no 'end'");
    close();
  }

  // `$a :=`, `$a =`, or a range's `$a, $b :=`.
  void variables(Statement& owner) {
    const std::string_view before = rest_;
    const size_t most = owner.type == Statement::Type::range ? 2 : 1;
    for (skip_space(); owner.variables.size() < most && skip("$"); skip_space()) {
      owner.variables.emplace_back(word());
      skip_space();
      owner.declares = skip(":=");
      if (owner.declares || skip("=")) return;
      if (!skip(",")) break;
    }
    owner.variables.clear();
    rest_ = before;
  }

  Expression pipeline() {
    const jinja::Nesting nesting;
    Expression result{Expression::Type::pipeline};
    do {
      Expression stage = operand();
      require(result.operands.empty() || stage.type == Expression::Type::call, "only a function can follow a '|'");
      for (skip_space(); !at_stage_end(); skip_space()) {
        require(stage.type == Expression::Type::call, "only a function takes arguments, got '{:.20}'", rest_);
        stage.operands.push_back(operand());
      }
      result.operands.push_back(std::move(stage));
    } while (skip("|"));
    return result;
  }

  bool at_stage_end() const {
    return rest_.empty() || rest_[0] == '|' || rest_[0] == ')' || rest_.starts_with("}}") || rest_.starts_with("-}}");
  }

  Expression operand() {
    memory_.grow(kCopies * sizeof(Expression));
    skip_space();
    Expression result;
    if (skip("(")) {
      result = pipeline();
      expect(")");
    } else if (skip("$")) {
      result = {.type = Expression::Type::variable, .name = std::string(word())};
    } else if (rest_.starts_with('.')) {
      result.type = Expression::Type::dot;
    } else {
      return constant_or_function();
    }
    while (skip(".")) {
      const std::string_view field = word();
      if (field.empty()) break;
      memory_.grow(kCopies * sizeof(std::string));
      result.fields.emplace_back(field);
    }
    return result;
  }

  Expression constant_or_function() {
    if (skip("\"")) return {.literal = {Text(quoted())}};
    if (skip("`")) {
      std::string text(take(rest_.find('`')));
      expect("`");
      std::erase(text, '\r');
      return {.literal = {Text(text)}};
    }
    const bool negative = skip("-");
    const std::string_view name = word();
    require(!name.empty(), "expected a value, got '{:.20}'", rest_);
    if (negative || std::isdigit(static_cast<uint8_t>(name[0])) != 0) {
      require((name == "0" || name[0] != '0') && !rest_.starts_with('.'), "only whole decimal numbers are supported");
      return {.literal = {number(name, 10) * (negative ? -1 : 1)}};
    }
    if (name == "true" || name == "false") return {.literal = {name == "true"}};
    return name == "nil" ? Expression() : Expression{.type = Expression::Type::call, .name = std::string(name)};
  }

  static int64_t number(std::string_view digits, int base) {
    uint32_t value = 0;
    const auto [end, error] = std::from_chars(digits.data(), digits.data() + digits.size(), value, base);
    require(error == std::errc() && end == digits.data() + digits.size(), "cannot read the number '{:.20}'", digits);
    return value;
  }

  std::string quoted() {
    std::string text;
    while (!skip("\"")) {
      require(!rest_.empty() && rest_[0] != '\n', "a string has no closing quote");
      if (!skip("\\")) {
        text += take(1);
      } else if (skip("x")) {
        text += static_cast<char>(number(take(2), 16));
      } else if (skip("u")) {
        text += jinja::to_utf8(number(take(4), 16));
      } else {
        const std::string_view letter = take(1);
        const size_t simple = std::string_view("\\\"abfnrtv").find(letter);
        require(simple != std::string_view::npos, "the escape \\{} is not supported", letter);
        text += "\\\"\a\b\f\n\r\t\v"[simple];
      }
    }
    return text;
  }

  std::string_view source_, rest_;
  int loops_ = 0;
  jinja::Reservation memory_;
};

}  // namespace

Body parse(std::string_view source) { return Parser(source).all(); }

}  // namespace skerry::go
