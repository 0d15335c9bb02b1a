// The syntax tree of a template of Go's text/template, less its nested templates and its rarer literals.
#pragma once

#include <string>
#include <vector>

#include "text/go/value.h"

namespace skerry::go {

struct Expression {
  enum class Type { literal, dot, variable, call, pipeline };

  Type type = Type::literal;
  Value literal;
  std::string name;                  // of the variable or the function
  std::vector<Expression> operands;  // a call's arguments, or a pipeline's stages
  std::vector<std::string> fields;   // which are then taken of the result, in turn
};

struct Statement;
using Body = std::vector<Statement>;

struct Statement {
  enum class Type { text, action, branch, with, range, loop_break, loop_continue };

  Type type = Type::text;
  Expression value;
  std::vector<std::string> variables;  // which take the value, or a range's key and item
  bool declares = false;
  Body body, otherwise;
};

// A syntax error is an Error that begins with the line.
Body parse(std::string_view source);

// Under the caller's jinja::Budget.
void execute(const Body& program, const Value& data, jinja::Text& out);

// Go's own functions and Ollama's, but for `and` and `or`.
Value call_function(std::string_view name, std::span<const Value> arguments);

}  // namespace skerry::go
