#include "text/jinja/expression_parser.h"

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <charconv>

#include "base/error.h"
#include "base/parse_double.h"

namespace skerry::jinja {
namespace {

using Type = Expression::Type;

// Binary operators, from the loosest to the tightest.
constexpr std::array<std::string_view, 7> kPrecedence[] = {
    {"==", "!=", "<", "<=", ">", ">=", "in"}, {"+", "-"}, {"~"}, {"*", "/", "//", "%"}, {"**"}};

// Makes `subject` the first operand of a new node, which takes its place.
void wrap(Expression& subject, Type type, Value value = {}) {
  Expression parent = ExpressionParser::node(type, std::move(value));
  ExpressionParser::attach(parent, std::move(subject));
  subject = std::move(parent);
}

}  // namespace

const Lexeme& ExpressionParser::peek(size_t ahead) const {
  return lexemes_[std::min(position_ + ahead, lexemes_.size() - 1)];
}

bool ExpressionParser::at(std::string_view spelling, size_t ahead) const {
  const Lexeme& next = peek(ahead);
  return (next.type == Lexeme::Type::name || next.type == Lexeme::Type::symbol) && next.text == spelling;
}

bool ExpressionParser::accept(std::string_view spelling) {
  if (!at(spelling)) return false;
  ++position_;
  return true;
}

void ExpressionParser::expect(std::string_view spelling) {
  if (!accept(spelling)) reject(fmt::format("'{}'", spelling));
}

const Lexeme& ExpressionParser::expect(Lexeme::Type type, std::string_view description) {
  if (peek().type != type) reject(description);
  return lexemes_[position_++];
}

Value ExpressionParser::name() { return Text(expect(Lexeme::Type::name, "a name").text); }

void ExpressionParser::reject(std::string_view expected) const {
  if (!peek().text.empty()) fail("expected {}, got '{:.40}'", expected, peek().text);
  fail("expected {}, got the end of the {}", expected, peek().type == Lexeme::Type::end ? "template" : "tag");
}

bool ExpressionParser::mentioned_since(size_t position, std::string_view name) const {
  spend_bytes((position_ - position) * sizeof(Lexeme));
  return std::ranges::any_of(std::span(lexemes_).subspan(position, position_ - position), [&](const Lexeme& lexeme) {
    return lexeme.type == Lexeme::Type::name && lexeme.text == name;
  });
}

void ExpressionParser::attach(Expression& parent, Expression operand) {
  require(operand.depth < kMaxNesting, "an expression nests past the limit of {} levels", kMaxNesting);
  parent.depth = std::max(parent.depth, operand.depth + 1);
  parent.operands.push_back(std::move(operand));
}

Expression ExpressionParser::expression() {
  const Nesting nesting;
  Expression result = disjunction();
  while (accept("if")) {
    wrap(result, Type::conditional);
    attach(result, disjunction());
    attach(result, accept("else") ? expression() : node(Type::literal));
  }
  return result;
}

Expression ExpressionParser::disjunction() {
  Expression result = conjunction();
  while (accept("or")) {
    wrap(result, Type::logical_or);
    attach(result, conjunction());
  }
  return result;
}

Expression ExpressionParser::conjunction() {
  Expression result = negation();
  while (accept("and")) {
    wrap(result, Type::logical_and);
    attach(result, negation());
  }
  return result;
}

Expression ExpressionParser::negation() {
  const Nesting nesting;
  if (!accept("not")) return binary(0);
  Expression result = negation();
  wrap(result, Type::logical_not);
  return result;
}

BinaryOperator ExpressionParser::accept_operator(size_t level) {
  if (level == 0 && at("not") && at("in", 1)) {
    position_ += 2;
    return find_operator("not in");
  }
  for (std::string_view spelling : kPrecedence[level]) {
    if (accept(spelling)) return find_operator(spelling);
  }
  return nullptr;
}

Expression ExpressionParser::binary(size_t level) {
  const Nesting nesting;
  if (level == std::size(kPrecedence)) {
    Expression result = unary();
    while (at("|") || at("is")) accept("|") ? filter(result) : test(result);
    return result;
  }
  Expression result = binary(level + 1);
  for (bool first = true; const BinaryOperator operation = accept_operator(level); first = false) {
    if (first) wrap(result, level == 0 ? Type::comparison : Type::binary);
    result.operators.push_back(operation);
    attach(result, binary(level + 1));
  }
  return result;
}

Expression ExpressionParser::unary() {
  const Nesting nesting;
  if (accept("+")) return unary();
  const bool minus = accept("-");
  Expression result = minus ? unary() : primary();
  minus ? wrap(result, Type::unary_minus) : postfixes(result);
  return result;
}

Expression ExpressionParser::primary() {
  if (accept("true") || accept("True")) return node(Type::literal, true);
  if (accept("false") || accept("False")) return node(Type::literal, false);
  if (accept("none") || accept("None")) return node(Type::literal, nullptr);
  if (accept("[")) return collection(Type::list, "]");
  if (accept("{")) return collection(Type::dict, "}");
  if (accept("(")) {
    Expression inner = at(")") ? node(Type::tuple) : tuple_of(&ExpressionParser::expression);
    expect(")");
    return inner;
  }
  if (peek().type == Lexeme::Type::name) return node(Type::variable, name());
  if (peek().type != Lexeme::Type::string) return number();
  Text joined;
  while (peek().type == Lexeme::Type::string) joined.append(lexemes_[position_++].text);
  return node(Type::literal, std::move(joined));
}

Expression ExpressionParser::number() {
  const bool real = peek().type == Lexeme::Type::real;
  std::string digits = expect(real ? Lexeme::Type::real : Lexeme::Type::integer, "an expression").text;
  std::erase(digits, '_');
  const size_t prefix = real || digits.size() < 2 ? std::string::npos : std::string_view("bBoOxX").find(digits[1]);
  const int base = prefix == std::string::npos ? 10 : std::array{2, 8, 16}[prefix / 2];
  const char* end = digits.data() + digits.size();
  int64_t whole = 0;
  double fraction = 0;
  const auto [stop, error] = real ? parse_double(digits.data(), end, fraction)
                                  : std::from_chars(digits.data() + (base == 10 ? 0 : 2), end, whole, base);
  require(error == std::errc() && stop == end, "the number {:.40} is malformed or too large", digits);
  return node(Type::literal, real ? Value(fraction) : Value(whole));
}

Expression ExpressionParser::collection(Type type, std::string_view closing) {
  Expression result = node(type);
  while (!accept(closing)) {
    attach(result, expression());
    if (type == Type::dict) {
      expect(":");
      attach(result, expression());
    }
    if (!at(closing)) expect(",");
  }
  return result;
}

Expression ExpressionParser::tuple_of(Expression (ExpressionParser::*item)()) {
  Expression result = (this->*item)();
  if (at(",")) wrap(result, Type::tuple);
  while (accept(",")) {
    if (at(")") || peek().type == Lexeme::Type::block_end || peek().type == Lexeme::Type::print_end) break;
    attach(result, (this->*item)());
  }
  return result;
}

Expression ExpressionParser::target() {
  const Nesting nesting;
  if (accept("(")) {
    Expression inner = tuple_of(&ExpressionParser::target);
    expect(")");
    return inner;
  }
  Expression result = node(Type::variable, name());
  if (accept(".")) wrap(result, Type::attribute, name());
  return result;
}

void ExpressionParser::postfixes(Expression& subject) {
  for (;;) {
    if (accept("[")) {
      subscript(subject);
    } else if (accept("(")) {
      wrap(subject, Type::call);
      arguments(subject);
    } else if (!accept(".")) {
      return;
    } else if (peek().type == Lexeme::Type::integer) {
      wrap(subject, Type::item);
      attach(subject, number());
    } else {
      wrap(subject, Type::attribute, name());
    }
  }
}

void ExpressionParser::subscript(Expression& subject) {
  const auto bound = [&](bool given) { return given ? expression() : node(Type::literal, nullptr); };
  Expression key = bound(!at(":"));
  wrap(subject, at(":") ? Type::slice : Type::item);
  attach(subject, std::move(key));
  if (accept(":")) {
    attach(subject, bound(!at(":") && !at("]")));
    attach(subject, bound(accept(":") && !at("]")));
  }
  expect("]");
}

void ExpressionParser::filter(Expression& subject) {
  wrap(subject, Type::filter, name());
  if (accept("(")) arguments(subject);
}

Expression ExpressionParser::block_filters(bool started) {
  Expression result = node(Type::block_text);
  while (std::exchange(started, false) || accept("|")) filter(result);
  return result;
}

void ExpressionParser::test(Expression& subject) {
  expect("is");
  const bool negated = accept("not");
  wrap(subject, Type::test, name());
  // One argument needs no parentheses, as in `x is divisibleby 3`.
  const Lexeme::Type next = peek().type;
  const bool is_word = next == Lexeme::Type::name && !at("else") && !at("or") && !at("and");
  const bool is_literal = next == Lexeme::Type::string || next == Lexeme::Type::integer || next == Lexeme::Type::real;
  if (accept("(")) {
    arguments(subject);
  } else if (is_word || is_literal || at("[") || at("{")) {
    Expression argument = primary();
    postfixes(argument);
    attach(subject, std::move(argument));
  }
  if (negated) wrap(subject, Type::logical_not);
}

void ExpressionParser::arguments(Expression& call) {
  while (!accept(")")) {
    Expression marker;
    if (accept("*")) {
      marker = node(Type::spread);
    } else if (accept("**")) {
      marker = node(Type::spread_named);
    } else if (at("=", 1)) {
      marker = node(Type::named, name());
      expect("=");
    }
    Expression argument = expression();
    if (marker.type != Type::literal) wrap(argument, marker.type, marker.value);
    attach(call, std::move(argument));
    if (!at(")")) expect(",");
  }
}

}  // namespace skerry::jinja
