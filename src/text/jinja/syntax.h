#pragma once

#include <optional>
#include <vector>

#include "text/jinja/operators.h"
#include "text/jinja/value.h"

// The syntax tree of a template.
namespace skerry::jinja {

struct Expression {
  // Each comment gives the operands, and the use of `value`.
  enum class Type {
    literal,       // value
    variable,      // value is the name
    list,          // the items
    tuple,         // the items
    dict,          // key, value, key, value...
    attribute,     // object; value is the name
    item,          // object, key
    slice,         // object, start, stop, step
    call,          // function, arguments...
    filter,        // input, arguments...; value is the name
    test,          // input, arguments...; value is the name
    named,         // an argument's value; value is its name
    spread,        // what follows * among arguments
    spread_named,  // what follows **
    block_text,    // stands for a block's output, as the input of its filters
    unary_minus,   // number
    logical_not,   // operand
    logical_and,   // left, right
    logical_or,    // left, right
    binary,        // operands, combined from the left by `operators`
    comparison,    // operands, each pair compared by one of `operators`
    conditional,   // if true, condition, if false
  };

  Type type = Type::literal;
  Value value;
  std::vector<Expression> operands;
  std::vector<BinaryOperator> operators;
  int depth = 1;
};

struct Statement;
using Body = std::vector<Statement>;

struct Statement {
  enum class Type {
    print,         // the expression
    branch,        // a condition for each body; one more body is the `else`
    loop,          // target, items and perhaps a filter; the body and the `else`
    assign,        // target, value
    assign_block,  // target, filters; the body
    filter_block,  // the filters; the body
    scope,         // target, value, target, value...; the body
    macro,         // name, then each parameter as a `variable`, or as `named` with its default; the body
    call_block,    // the call, then the parameters of `caller`; the body
    loop_break,
    loop_continue,
  };

  Type type;
  int line;
  std::vector<Expression> expressions;
  std::vector<Body> bodies;
  bool recursive = false;      // a loop that may call itself
  bool takes_varargs = false;  // a macro that mentions varargs
  bool takes_kwargs = false;
};

// A syntax error is an Error that begins with the line.
Body parse(std::string_view source);

}  // namespace skerry::jinja
