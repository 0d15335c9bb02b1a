#include "text/answer/demands.h"

#include <fmt/format.h>

#include <algorithm>

#include "base/error.h"
#include "text/grammar/notations.h"
#include "text/grammar/schema.h"

namespace skerry {
namespace {

using namespace markers;
using grammar::Id;
using grammar::Rules;
using grammar::Style;
using Calls = AnswerDemands::Calls;

class AnswerRules {
 public:
  AnswerRules(Rules& rules, const AnswerFormat& format, std::span<const Tool> tools, const AnswerDemands& demands)
      : rules_(rules),
        format_(format),
        tools_(tools),
        demands_(demands),
        lines_(rules.repeat(rules.text("\n"), 0, 2)) {}

  Id whole(Reasoning start) {
    if (format_.syntax == CallSyntax::harmony) return harmony(start);
    const Id answer = after_reasoning();
    if (start == Reasoning::closed || format_.reasoning_open.empty()) return answer;
    const Id reasoning = rules_.until(format_.reasoning_close, rules_.sequence({lines_, answer}));
    if (start == Reasoning::open) return reasoning;
    return rules_.choice({answer, rules_.sequence({lines_, rules_.marker(format_.reasoning_open), reasoning})});
  }

 private:
  bool may_call() const { return !tools_.empty() && demands_.calls != Calls::none; }

  std::optional<Id> content() {
    if (!demands_.gbnf.empty()) return add_gbnf(rules_, demands_.gbnf);
    return demands_.schema.is_null() ? std::nullopt : std::optional(add_schema(rules_, demands_.schema));
  }

  Id after_reasoning() {
    const Id rest = may_call() ? calls() : Rules::kNothing;
    const Id only_calls = rules_.sequence({rules_.marker(format_.call_open), rest});
    if (demands_.calls == Calls::required) return only_calls;
    const std::optional<Id> shaped = content();
    return shaped ? rules_.choice({*shaped, only_calls}) : rules_.until(format_.call_open, rest, true);
  }

  Id harmony(Reasoning start) {
    const std::optional<Id> shaped = content();
    const Id text = shaped ? *shaped : rules_.until(kEnd, Rules::kEmpty, true);
    if (start == Reasoning::closed) return text;
    const Id answer = rules_.sequence({rules_.marker(kChannel), rules_.text("final"), harmony_body(text)});
    const Id last = rules_.choice(
        {demands_.calls == Calls::required ? Rules::kNothing : answer, may_call() ? any_call() : Rules::kNothing});
    const Id next = rules_.sequence({rules_.marker(kStart), rules_.text("assistant"), last});
    return rules_.choice({last, rules_.sequence({rules_.marker(format_.reasoning_open), rules_.marker(kMessage),
                                                 rules_.until(kEnd, next)})});
  }

  Id harmony_body(Id body) {
    const Id type =
        rules_.sequence({rules_.text(" "), rules_.optional(rules_.marker(kConstrain)), rules_.text("json")});
    return rules_.sequence({rules_.optional(type), rules_.marker(kMessage), body});
  }

  // What follows the first call's opening marker.
  Id calls() {
    const Id one = any_call();
    const bool several =
        demands_.parallel_calls && demands_.only_tool.empty() && format_.syntax != CallSyntax::bare_json;
    const auto each_after = [&](Id separator) {
      return rules_.sequence({one, several ? rules_.repeat(rules_.sequence({separator, one})) : Rules::kEmpty});
    };
    if (format_.syntax == CallSyntax::mistral_list) {
      return rules_.sequence({rules_.text("["), each_after(rules_.text(", ")), rules_.text("]")});
    }
    const Id all = each_after(rules_.sequence({lines_, rules_.marker(format_.call_open)}));
    if (format_.syntax != CallSyntax::gemma) return all;
    return rules_.sequence({all, rules_.optional(rules_.marker(kGemmaResponse))});
  }

  Id any_call() {
    std::vector<Id> choices;
    for (const Tool& tool : tools_) {
      if (!demands_.only_tool.empty() && tool.name != demands_.only_tool) continue;
      const Style style = format_.syntax == CallSyntax::gemma        ? Style::gemma
                          : format_.syntax == CallSyntax::tagged_xml ? Style::arguments
                                                                     : Style::json;
      try {
        choices.push_back(call(tool.name, add_schema(rules_, tool.parameters, {style, true, tool.strict})));
      } catch (const Error& error) {
        fail("the tool {:.100}: {}", tool.name, error.what());
      }
    }
    return rules_.choice(std::move(choices));
  }

  Id call(const std::string& name, Id arguments) {
    const std::string quoted = Json(name).dump();
    const auto json_call = [&](Id more) {
      return rules_.sequence(
          {rules_.text(fmt::format(R"({{"name": {}, "arguments": )", quoted)), arguments, more, rules_.text("}")});
    };
    const auto call_id = [&] { return rules_.repeat(rules_.character({{{'0', '9'}, {'A', 'Z'}, {'a', 'z'}}}), 9, 9); };
    switch (format_.syntax) {
      case CallSyntax::tagged_json:
        return rules_.sequence({lines_, json_call(Rules::kEmpty), lines_, rules_.marker(format_.call_close)});
      case CallSyntax::tagged_xml:
        return rules_.sequence({rules_.text(fmt::format("\n{}{}>\n", kFunctionOpen, name)), arguments,
                                rules_.text(kFunctionClose), lines_, rules_.marker(format_.call_close)});
      case CallSyntax::bare_json:
        return rules_.sequence(
            {rules_.text(fmt::format(R"(: {}, "parameters": )", quoted)), arguments, rules_.text("}")});
      case CallSyntax::mistral_list:
        return json_call(rules_.optional(rules_.sequence({rules_.text(R"(, "id": ")"), call_id(), rules_.text("\"")})));
      case CallSyntax::mistral_args:
        return rules_.sequence({rules_.text(name),
                                rules_.optional(rules_.sequence({rules_.marker(kMistralId), call_id()})),
                                rules_.marker(kMistralArguments), arguments});
      case CallSyntax::gemma:
        return rules_.sequence(
            {rules_.text(kGemmaCall), rules_.text(name), arguments, rules_.marker(format_.call_close)});
      case CallSyntax::harmony:
        break;
    }
    const Id recipient = rules_.text(fmt::format(" {}{}", kRecipient, name));
    const Id channel = rules_.sequence({rules_.marker(kChannel), rules_.text("commentary")});
    return rules_.sequence(
        {rules_.choice({rules_.sequence({channel, recipient}), rules_.sequence({recipient, channel})}),
         harmony_body(arguments)});
  }

  Rules& rules_;
  const AnswerFormat& format_;
  std::span<const Tool> tools_;
  const AnswerDemands& demands_;
  Id lines_;
};

}  // namespace

std::shared_ptr<Grammar> answer_grammar(GrammarCache& cache, const AnswerFormat& format, Reasoning start,
                                        std::span<const Tool> tools, const AnswerDemands& demands) {
  require(demands.schema.is_null() || demands.gbnf.empty(), "give a schema or a grammar, not both");
  require(demands.calls != Calls::required || !tools.empty(), "tool_choice needs tools");
  require(demands.only_tool.empty() || std::ranges::count(tools, demands.only_tool, &Tool::name) > 0,
          "tool_choice names '{:.100}', which is not among the tools", demands.only_tool);
  const bool calls_are_free =
      tools.empty() || (demands.calls == Calls::allowed && std::ranges::none_of(tools, &Tool::strict));
  if (calls_are_free && demands.schema.is_null() && demands.gbnf.empty()) return nullptr;

  Json key = std::vector<Json>{
      static_cast<int>(format.syntax), format.reasoning_open, static_cast<int>(start), demands.schema, demands.gbnf,
      static_cast<int>(demands.calls), demands.only_tool,     demands.parallel_calls};
  for (const Tool& tool : tools) key.push(tool.name).push(tool.parameters).push(tool.strict);
  return cache.get(key.dump(), [&](Rules& rules) { return AnswerRules(rules, format, tools, demands).whole(start); });
}

}  // namespace skerry
