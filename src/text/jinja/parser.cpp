// Parses statements.
#include <fmt/format.h>

#include <algorithm>

#include "base/error.h"
#include "text/jinja/expression_parser.h"

namespace skerry::jinja {
namespace {

using Type = Statement::Type;

class Parser {
 public:
  explicit Parser(std::string_view source) : in_(lex(source)) {}

  Body run() {
    try {
      return statements({});
    } catch (const Error& error) {
      fail("line {}: {}", in_.peek().line, error.what());
    }
  }

 private:
  // Parses up to the tag that begins with one of `ends`, leaving that word next; without any, to the end.
  Body statements(std::initializer_list<std::string_view> ends) {
    const Nesting nesting;
    Body body;
    while (in_.peek().type != Lexeme::Type::end) {
      const Lexeme& first = in_.expect(in_.peek().type, {});
      if (first.type == Lexeme::Type::block_begin && std::ranges::any_of(ends, [&](auto end) { return in_.at(end); })) {
        return body;
      }
      Statement& statement = body.emplace_back(Statement{Type::print, first.line});
      if (first.type == Lexeme::Type::text) {
        statement.expressions.push_back(ExpressionParser::node(Expression::Type::literal, Text(first.text)));
      } else if (first.type == Lexeme::Type::print_begin) {
        statement.expressions.push_back(values());
        in_.expect(Lexeme::Type::print_end, "'}}'");
      } else {
        tag(statement);
        in_.expect(Lexeme::Type::block_end, "'%}'");
      }
    }
    if (ends.size() != 0) in_.reject(fmt::format("'{}'", *std::rbegin(ends)));
    return body;
  }

  // Ends the current tag, and parses the body that follows it.
  void body(Statement& statement, std::initializer_list<std::string_view> ends) {
    in_.accept(":");
    in_.expect(Lexeme::Type::block_end, "'%}'");
    statement.bodies.push_back(statements(ends));
  }

  void last_body(Statement& statement, std::string_view end) {
    body(statement, {end});
    in_.expect(end);
  }

  Expression values() { return in_.tuple_of(&ExpressionParser::expression); }
  Expression condition() { return in_.tuple_of(&ExpressionParser::disjunction); }
  Expression targets() { return in_.tuple_of(&ExpressionParser::target); }

  void tag(Statement& statement) {
    if (in_.accept("if")) return branch(statement);
    if (in_.accept("for")) return loop(statement);
    if (in_.accept("set")) return assignment(statement);
    if (in_.accept("macro")) return macro(statement);
    if (in_.accept("call")) return call_block(statement);
    if (in_.accept("filter")) return filter_block(statement);
    if (in_.accept("with")) return scope(statement, "endwith");
    // transformers marks the assistant's text with this for training; it renders as its body.
    if (in_.accept("generation")) return scope(statement, "endgeneration");
    if (in_.accept("print")) return statement.expressions.push_back(values());
    if (!in_.at("break") && !in_.at("continue")) in_.reject("a known tag");
    require(in_loop_, "'{}' is outside a loop", in_.peek().text);
    statement.type = in_.name().view() == "break" ? Type::loop_break : Type::loop_continue;
  }

  void branch(Statement& statement) {
    statement.type = Type::branch;
    do {
      statement.expressions.push_back(condition());
      body(statement, {"elif", "else", "endif"});
    } while (in_.accept("elif"));
    in_.accept("else") ? last_body(statement, "endif") : in_.expect("endif");
  }

  void loop(Statement& statement) {
    statement.type = Type::loop;
    statement.expressions.push_back(targets());
    in_.expect("in");
    statement.expressions.push_back(condition());
    if (in_.accept("if")) statement.expressions.push_back(in_.expression());
    statement.recursive = in_.accept("recursive");
    const bool outer = std::exchange(in_loop_, true);
    body(statement, {"else", "endfor"});
    in_loop_ = outer;
    in_.accept("else") ? last_body(statement, "endfor") : in_.expect("endfor");
  }

  void assignment(Statement& statement) {
    statement.expressions.push_back(targets());
    statement.type = in_.accept("=") ? Type::assign : Type::assign_block;
    statement.expressions.push_back(statement.type == Type::assign ? values() : in_.block_filters(false));
    if (statement.type == Type::assign_block) last_body(statement, "endset");
  }

  void filter_block(Statement& statement) {
    statement.type = Type::filter_block;
    statement.expressions.push_back(in_.block_filters(true));
    last_body(statement, "endfilter");
  }

  void scope(Statement& statement, std::string_view end) {
    statement.type = Type::scope;
    while (in_.peek().type != Lexeme::Type::block_end) {
      if (!statement.expressions.empty()) in_.expect(",");
      statement.expressions.push_back(targets());
      in_.expect("=");
      statement.expressions.push_back(in_.expression());
    }
    last_body(statement, end);
  }

  void macro(Statement& statement) {
    statement.type = Type::macro;
    statement.expressions.push_back(ExpressionParser::node(Expression::Type::variable, in_.name()));
    parameters(statement);
    macro_body(statement, "endmacro");
  }

  void call_block(Statement& statement) {
    statement.type = Type::call_block;
    statement.expressions.emplace_back();
    if (in_.at("(")) parameters(statement);
    statement.expressions[0] = in_.expression();
    if (statement.expressions[0].type != Expression::Type::call) in_.reject("a call");
    macro_body(statement, "endcall");
  }

  void parameters(Statement& statement) {
    in_.expect("(");
    while (!in_.accept(")")) {
      Expression parameter = ExpressionParser::node(Expression::Type::variable, in_.name());
      if (in_.accept("=")) {
        parameter.type = Expression::Type::named;
        ExpressionParser::attach(parameter, in_.expression());
      }
      statement.expressions.push_back(std::move(parameter));
      if (!in_.at(")")) in_.expect(",");
    }
  }

  void macro_body(Statement& statement, std::string_view end) {
    const size_t start = in_.position();
    const bool outer = std::exchange(in_loop_, false);
    last_body(statement, end);
    in_loop_ = outer;
    statement.takes_varargs = in_.mentioned_since(start, "varargs");
    statement.takes_kwargs = in_.mentioned_since(start, "kwargs");
  }

  ExpressionParser in_;
  bool in_loop_ = false;
};

}  // namespace

Body parse(std::string_view source) { return Parser(source).run(); }

}  // namespace skerry::jinja
