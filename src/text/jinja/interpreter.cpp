#include "text/jinja/interpreter.h"

#include "base/error.h"
#include "text/jinja/access.h"
#include "text/jinja/evaluate.h"
#include "text/jinja/loop.h"
#include "text/jinja/print.h"

namespace skerry::jinja {
namespace {

using Type = Statement::Type;

enum class Flow { onward, loop_break, loop_continue };

void assign(const Expression& target, const Value& value, Scope& scope) {
  if (target.type == Expression::Type::variable) return scope.variables.set(target.value, value);
  if (target.type == Expression::Type::attribute) {
    const Value owner = evaluate(target.operands[0], scope);
    auto* space = owner.is(Kind::object) ? dynamic_cast<Namespace*>(&owner.object()) : nullptr;
    if (space == nullptr) owner.reject("a namespace to assign to");
    return space->attributes.set(target.value, value);
  }
  const Nesting nesting;
  const List items = collect(value);
  require(items.size() == std::ssize(target.operands), "expected {} values to unpack, got {}", target.operands.size(),
          items.size());
  for (int64_t i = 0; i < items.size(); ++i) assign(target.operands[i], items[i], scope);
}

class Interpreter {
 public:
  Text run(const Body& program, const Dict& variables) {
    const Scope globals(nullptr, global_functions(namespaces_));
    Scope scope(&globals, variables);
    try {
      Text out;
      execute(program, scope, out);
      return out;
    } catch (const Error& error) {
      fail("line {}: {}", line_, error.what());
    }
  }

 private:
  class Macro : public Object {
   public:
    Macro(Interpreter& interpreter, const Statement& definition, Scope& home)
        : interpreter_(interpreter), definition_(definition), home_(home.handle()) {}
    std::string_view type_name() const override { return "macro"; }
    bool callable() const override { return true; }

    Value call(const Arguments& arguments) override {
      const auto home = home_.lock();
      require(home != nullptr, "a macro is called after the block that defined it has ended");
      const Nesting nesting;
      Scope scope(*home);
      bind(arguments, scope);
      const int line = interpreter_.line_;
      Text out;
      interpreter_.execute(definition_.bodies[0], scope, out);
      interpreter_.line_ = line;
      return out;
    }

   private:
    [[gnu::noinline]] void bind(const Arguments& arguments, Scope& scope) const {
      const auto parameters = std::span(definition_.expressions).subspan(1);
      List varargs(List::Flavor::tuple);
      for (size_t i = 0; i < arguments.positional.size(); ++i) {
        const Value& value = arguments.positional[i];
        i < parameters.size() ? scope.variables.set(parameters[i].value, value) : varargs.push(value);
      }
      Dict used;
      for (const Expression& parameter : parameters.subspan(std::min(arguments.positional.size(), parameters.size()))) {
        Value value = Value::missing(parameter.value);
        if (const Value* given = arguments.named.find(parameter.value)) {
          value = *given;
          used.set(parameter.value, true);
        } else if (!parameter.operands.empty()) {
          value = evaluate(parameter.operands[0], scope);
        }
        scope.variables.set(parameter.value, std::move(value));
      }
      Dict kwargs;
      for (const auto& [name, value] : arguments.named.entries()) {
        if (used.find(name) != nullptr) continue;
        require(definition_.takes_kwargs || name.view() == "caller", "the macro has no further argument '{:.100}'",
                name.view());
        (name.view() == "caller" ? scope.variables : kwargs).set(name, value);
      }
      require(definition_.takes_varargs || varargs.size() == 0, "the macro takes at most {} arguments",
              parameters.size());
      if (definition_.takes_varargs) scope.variables.set("varargs", std::move(varargs));
      if (definition_.takes_kwargs) scope.variables.set("kwargs", std::move(kwargs));
    }

    Interpreter& interpreter_;
    const Statement& definition_;
    std::weak_ptr<const Scope*> home_;
  };

  Flow execute(const Body& body, Scope& scope, Text& out) {
    const Nesting nesting;
    for (const Statement& statement : body) {
      spend_steps(1);
      line_ = statement.line;
      if (const Flow flow = execute(statement, scope, out); flow != Flow::onward) return flow;
    }
    return Flow::onward;
  }

  Flow execute(const Statement& statement, Scope& scope, Text& out) {
    const std::vector<Expression>& expressions = statement.expressions;
    switch (statement.type) {
      case Type::print:
        print(out, evaluate(expressions[0], scope));
        break;
      case Type::assign:
        assign(expressions[0], evaluate(expressions[1], scope), scope);
        break;
      case Type::macro:
        assign(expressions[0], std::make_shared<Macro>(*this, statement, scope), scope);
        break;
      case Type::call_block:
        call_block(statement, scope, out);
        break;
      case Type::branch:
        for (size_t i = 0; i < statement.bodies.size(); ++i) {
          const bool taken = i == expressions.size() || evaluate(expressions[i], scope).truthy();
          if (taken) return execute(statement.bodies[i], scope, out);
        }
        break;
      case Type::loop:
        return loop(statement, evaluate(expressions[1], scope), 0, scope, out);
      case Type::assign_block:
      case Type::filter_block:
        return captured_block(statement, scope, out);
      case Type::scope:
        return scoped_block(statement, scope, out);
      case Type::loop_break:
        return Flow::loop_break;
      case Type::loop_continue:
        return Flow::loop_continue;
    }
    return Flow::onward;
  }

  // The blocks are kept out of line so that only they need stack for their scopes.

  [[gnu::noinline]] void call_block(const Statement& statement, Scope& scope, Text& out) {
    const Expression& call = statement.expressions[0];
    const Value function = evaluate(call.operands[0], scope);
    Arguments arguments = evaluate_arguments(call, scope);
    arguments.named.set("caller", std::make_shared<Macro>(*this, statement, scope));
    print(out, function.object().call(arguments));
  }

  [[gnu::noinline]] Flow captured_block(const Statement& statement, Scope& scope, Text& out) {
    Scope inner(&scope);
    Text captured;
    const Flow flow = execute(statement.bodies[0], inner, captured);
    if (flow != Flow::onward) return flow;
    const Value value = apply_block_filters(statement.expressions.back(), std::move(captured), inner);
    statement.type == Type::assign_block ? assign(statement.expressions[0], value, scope) : print(out, value);
    return flow;
  }

  [[gnu::noinline]] Flow scoped_block(const Statement& statement, const Scope& scope, Text& out) {
    Scope inner(&scope);
    for (size_t i = 0; i < statement.expressions.size(); i += 2) {
      assign(statement.expressions[i], evaluate(statement.expressions[i + 1], scope), inner);
    }
    return execute(statement.bodies[0], inner, out);
  }

  [[gnu::noinline]] Flow loop(const Statement& statement, const Value& items, int level, const Scope& scope,
                              Text& out) {
    const Nesting nesting;
    spend_steps(4);
    const auto state = std::make_shared<Loop>(items, level);
    const std::unique_ptr<Loop, void (*)(Loop*)> ender(state.get(), [](Loop* ended) { ended->end(); });
    const Expression& target = statement.expressions[0];
    if (statement.expressions.size() > 2) {
      state->hooks.filter = [&](const Value& item) {
        Scope inner(&scope);
        assign(target, item, inner);
        return evaluate(statement.expressions[2], inner).truthy();
      };
    }
    if (statement.recursive) {
      state->hooks.recurse = [&](const Value& children) {
        Text nested;
        loop(statement, children, level + 1, scope, nested);
        return nested;
      };
    }
    // In Jinja2 the `else` runs unless some turn reached the end of the body.
    bool completed = false;
    Scope inner(&scope);
    for (Flow flow = Flow::onward; flow != Flow::loop_break && state->advance(); inner.variables.clear()) {
      inner.variables.set(loop_name_, state);
      assign(target, state->current(), inner);
      flow = execute(statement.bodies[0], inner, out);
      completed |= flow == Flow::onward;
    }
    return !completed && statement.bodies.size() > 1 ? execute(statement.bodies[1], inner, out) : Flow::onward;
  }

  Namespaces namespaces_;
  const Value loop_name_ = "loop";
  int line_ = 1;
};

}  // namespace

Text interpret(const Body& program, const Dict& variables) { return Interpreter().run(program, variables); }

}  // namespace skerry::jinja
