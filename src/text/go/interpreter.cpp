#include <optional>

#include "base/error.h"
#include "text/go/syntax.h"

namespace skerry::go {
namespace {

enum class Flow { on, loop_break, loop_continue };

Value field_of(const Value& value, const std::string& name) {
  if (const Value* found = value.find(name)) return *found;
  require(value.kind == Value::Kind::map || value.is(jinja::Kind::none), "there is no field '{:.100}' here", name);
  return {};
}

class Interpreter {
 public:
  Interpreter(const Value& data, jinja::Text& out) : variables_{{"", data}}, out_(out) {}

  Flow run(const Body& body, const Value& dot) {
    const jinja::Nesting nesting;
    for (const Statement& statement : body) {
      if (const Flow flow = run(statement, dot); flow != Flow::on) return flow;
    }
    return Flow::on;
  }

 private:
  Flow run(const Statement& statement, const Value& dot) {
    using enum Statement::Type;
    if (statement.type == loop_break) return Flow::loop_break;
    if (statement.type == loop_continue) return Flow::loop_continue;
    const Value value = evaluate(statement.value, dot);
    const size_t outer = variables_.size();
    for (const std::string& name : statement.variables) {
      (statement.declares ? variables_.emplace_back(name, Value()).second : variable(name)) = value;
    }
    if (statement.type == text || statement.type == action) {
      if (statement.variables.empty()) value.is(jinja::Kind::none) ? out_.append("<no value>") : print(out_, value);
      return Flow::on;
    }
    Flow flow = Flow::on;
    require(statement.type != range || value.kind == Value::Kind::list || value.kind == Value::Kind::map ||
                value.is(jinja::Kind::none),
            "a range is supported only over a list or a map");
    if (!value.truthy()) {
      flow = run(statement.otherwise, dot);
    } else if (statement.type == range) {
      run_loop(statement, value);
    } else {
      flow = run(statement.body, statement.type == with ? value : dot);
    }
    variables_.resize(outer);
    return flow;
  }

  void run_loop(const Statement& loop, const Value& items) {
    const size_t outer = variables_.size();
    for (size_t i = 0; i < items.members.size(); ++i) {
      jinja::spend_steps(1);
      const Member& item = items.members[i];
      if (!loop.variables.empty()) variable(loop.variables.back()) = item.value;
      if (loop.variables.size() == 2) {
        variable(loop.variables[0]) = items.kind == Value::Kind::map ? jinja::Value(item.name) : jinja::Value(i);
      }
      if (run(loop.body, item.value) == Flow::loop_break) return;
      variables_.resize(outer);
    }
  }

  Value& variable(std::string_view name) {
    jinja::spend_steps(variables_.size() / 8);
    for (size_t i = variables_.size(); i-- > 0;) {
      if (variables_[i].first == name) return variables_[i].second;
    }
    fail("there is no variable '${:.100}'", name);
  }

  Value evaluate(const Expression& expression, const Value& dot, const std::optional<Value>& piped = {}) {
    using Type = Expression::Type;
    const jinja::Nesting nesting;
    jinja::spend_steps(1 + expression.fields.size());
    std::optional<Value> value;
    if (expression.type == Type::pipeline) {
      for (const Expression& stage : expression.operands) value = evaluate(stage, dot, value);
    } else if (expression.type == Type::call) {
      value = call_with(expression, dot, piped);
    } else if (expression.type == Type::literal) {
      value = expression.literal;
    } else {
      value = expression.type == Type::variable ? variable(expression.name) : dot;
    }
    for (const std::string& name : expression.fields) value = field_of(*value, name);
    return std::move(*value);
  }

  // What is piped in comes last. `and` and `or` stop at the argument that decides, and give it.
  Value call_with(const Expression& call, const Value& dot, const std::optional<Value>& piped) {
    const bool is_logical = call.name == "and" || call.name == "or";
    std::vector<Value> arguments;
    for (const Expression& operand : call.operands) {
      arguments.push_back(evaluate(operand, dot));
      if (is_logical && arguments.back().truthy() == (call.name == "or")) return arguments.back();
    }
    if (piped) arguments.push_back(*piped);
    return is_logical && !arguments.empty() ? arguments.back() : call_function(call.name, arguments);
  }

  std::vector<std::pair<std::string_view, Value>> variables_;  // the innermost last; the first is `$`
  jinja::Text& out_;
};

}  // namespace

void execute(const Body& program, const Value& data, jinja::Text& out) { Interpreter(data, out).run(program, data); }

}  // namespace skerry::go
