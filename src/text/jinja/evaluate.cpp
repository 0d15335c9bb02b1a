#include "text/jinja/evaluate.h"

#include "base/error.h"
#include "text/jinja/access.h"

namespace skerry::jinja {
namespace {

using Type = Expression::Type;
constexpr int64_t kMaxArguments = 10000;

// Each kind of expression has a function of its own, kept out of line: were they merged, every level of recursion
// would need stack for the temporaries of all.

[[gnu::noinline]] Value sequence(const Expression& expression, const Scope& scope) {
  List items(expression.type == Type::tuple ? List::Flavor::tuple : List::Flavor::list);
  for (const Expression& operand : expression.operands) items.push(evaluate(operand, scope));
  return items;
}

[[gnu::noinline]] Value mapping(const Expression& expression, const Scope& scope) {
  Dict entries;
  for (size_t i = 0; i < expression.operands.size(); i += 2) {
    const Value key = evaluate(expression.operands[i], scope);
    entries.set(key, evaluate(expression.operands[i + 1], scope));
  }
  return entries;
}

[[gnu::noinline]] Value subscript(const Expression& expression, const Scope& scope) {
  const auto operand = [&](size_t index) { return evaluate(expression.operands[index], scope); };
  const Value subject = operand(0);
  if (expression.type == Type::attribute) return get_attribute(subject, expression.value);
  if (expression.type == Type::item) return get_item(subject, operand(1));
  const Value bounds[] = {operand(1), operand(2), operand(3)};
  return get_slice(subject, bounds[0], bounds[1], bounds[2]);
}

[[gnu::noinline]] Value application(const Expression& expression, const Scope& scope) {
  const Value subject = evaluate(expression.operands[0], scope);
  const Arguments arguments = evaluate_arguments(expression, scope);
  if (expression.type == Type::call) return subject.object().call(arguments);
  return (expression.type == Type::filter ? apply_filter : apply_test)(expression.value.view(), subject, arguments);
}

[[gnu::noinline]] Value operation(const Expression& expression, const Scope& scope) {
  Value left = evaluate(expression.operands[0], scope);
  for (size_t i = 0; i < expression.operators.size(); ++i) {
    Value right = evaluate(expression.operands[i + 1], scope);
    Value result = expression.operators[i](left, right);
    if (expression.type == Type::comparison && !result.truthy()) return false;
    left = std::move(expression.type == Type::comparison ? right : result);
  }
  return expression.type == Type::comparison ? true : left;
}

}  // namespace

Value evaluate(const Expression& expression, const Scope& scope) {
  spend_steps(1);
  const Nesting nesting;
  const auto operand = [&](size_t index) { return evaluate(expression.operands[index], scope); };
  switch (expression.type) {
    case Type::variable:
      return scope.find(expression.value);
    case Type::list:
    case Type::tuple:
      return sequence(expression, scope);
    case Type::dict:
      return mapping(expression, scope);
    case Type::attribute:
    case Type::item:
    case Type::slice:
      return subscript(expression, scope);
    case Type::call:
    case Type::filter:
    case Type::test:
      return application(expression, scope);
    case Type::binary:
    case Type::comparison:
      return operation(expression, scope);
    case Type::unary_minus:
      return negate(operand(0));
    case Type::logical_not:
      return !operand(0).truthy();
    case Type::logical_and:
    case Type::logical_or: {
      Value left = operand(0);
      return left.truthy() == (expression.type == Type::logical_or) ? std::move(left) : operand(1);
    }
    case Type::conditional:
      return operand(operand(1).truthy() ? 0 : 2);
    default:
      return expression.value;
  }
}

Arguments evaluate_arguments(const Expression& call, const Scope& scope) {
  Arguments arguments;
  const auto add_named = [&](const Value& name, const Value& value) {
    require(arguments.named.find(name) == nullptr, "the argument '{:.100}' is given twice", name.view());
    arguments.named.set(name, value);
  };
  for (const Expression& argument : std::span(call.operands).subspan(1)) {
    if (argument.type == Type::named) {
      add_named(argument.value, evaluate(argument.operands[0], scope));
    } else if (argument.type == Type::spread_named) {
      const Value more = evaluate(argument.operands[0], scope);
      for (const auto& [name, value] : more.dict().entries()) add_named(name, value);
    } else if (argument.type == Type::spread) {
      const List more = collect(evaluate(argument.operands[0], scope));
      require(std::ssize(arguments.positional) + more.size() <= kMaxArguments,
              "a call has more than the limit of {} arguments", kMaxArguments);
      for (int64_t i = 0; i < more.size(); ++i) arguments.positional.push_back(more[i]);
    } else {
      arguments.positional.push_back(evaluate(argument, scope));
    }
  }
  return arguments;
}

Value apply_block_filters(const Expression& filters, Text output, const Scope& scope) {
  if (filters.type == Type::block_text) return output;
  const Nesting nesting;
  const Value input = apply_block_filters(filters.operands[0], std::move(output), scope);
  return apply_filter(filters.value.view(), input, evaluate_arguments(filters, scope));
}

}  // namespace skerry::jinja
