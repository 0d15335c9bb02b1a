#pragma once

#include <initializer_list>

#include "text/jinja/lexer.h"
#include "text/jinja/syntax.h"

namespace skerry::jinja {

// Reads lexemes in order, and parses the expressions among them.
class ExpressionParser {
 public:
  explicit ExpressionParser(std::vector<Lexeme> lexemes) : lexemes_(std::move(lexemes)) {}

  const Lexeme& peek(size_t ahead = 0) const;
  // Whether a name or symbol is next.
  bool at(std::string_view spelling, size_t ahead = 0) const;
  bool accept(std::string_view spelling);
  void expect(std::string_view spelling);
  const Lexeme& expect(Lexeme::Type type, std::string_view description);
  Value name();
  [[noreturn]] void reject(std::string_view expected) const;

  size_t position() const { return position_; }
  bool mentioned_since(size_t position, std::string_view name) const;

  Expression expression();
  // An expression with no `if` at its top, for places where that word means something else.
  Expression disjunction();
  // One item, or a tuple if there is a comma.
  Expression tuple_of(Expression (ExpressionParser::*item)());
  // What can be assigned to: a name, a namespace's attribute, or targets in parentheses.
  Expression target();
  // The filters of a block. The first needs no bar if `started`.
  Expression block_filters(bool started);

  static Expression node(Expression::Type type, Value value = {}) { return {type, std::move(value)}; }
  // Adds an operand, refusing a tree that is too deep to evaluate.
  static void attach(Expression& parent, Expression operand);

 private:
  Expression conjunction();
  Expression negation();
  Expression binary(size_t level);
  BinaryOperator accept_operator(size_t level);
  Expression unary();
  Expression primary();
  Expression number();
  Expression collection(Expression::Type type, std::string_view closing);
  void postfixes(Expression& subject);
  void subscript(Expression& subject);
  void filter(Expression& subject);
  void test(Expression& subject);
  void arguments(Expression& call);

  std::vector<Lexeme> lexemes_;
  size_t position_ = 0;
};

}  // namespace skerry::jinja
