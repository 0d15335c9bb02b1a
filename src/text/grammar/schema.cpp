#include "text/grammar/schema.h"

#include <algorithm>
#include <map>
#include <set>
#include <utility>

#include "base/error.h"
#include "text/grammar/constant_judge.h"
#include "text/grammar/notations.h"

namespace skerry::grammar {
namespace {

class Translator {
 public:
  Translator(Rules& rules, const Json& root, bool strict)
      : rules_(rules), spelling_(rules), reader_(root, strict), judge_(reader_) {}

  Id translate(const Demands& demands, Style style) {
    const Id whole = value(demands, style);
    while (!pending_.empty()) {
      const auto next = pending_.back();
      pending_.pop_back();
      rules_.define(next->second, define(next->first.first, next->first.second));
    }
    return whole;
  }

 private:
  using Known = std::map<std::pair<Demands, Style>, Id>;

  // Only declares the rule, so that recursive schemas end and deep ones need no stack.
  Id value(Demands demands, Style style) {
    const auto [place, is_new] = known_.try_emplace({reader_.flattened(std::move(demands)), style});
    if (is_new) {
      place->second = rules_.declare();
      pending_.push_back(place);
    }
    return place->second;
  }

  Id define(const Demands& demands, Style style) {
    const Schemas& schemas = demands.schemas;
    std::vector<Id> choices;
    if (std::optional<std::vector<Demands>> branches = reader_.alternatives(demands)) {
      for (Demands& branch : *branches) choices.push_back(value(std::move(branch), style));
      return rules_.choice(std::move(choices));
    }
    for (const Json* schema : schemas) {
      if (const Json* constant = schema->find("const")) return constants(schemas, style, {constant, 1});
      if (const Json* listed = schema->find("enum")) return constants(schemas, style, listed->items());
    }
    for (const std::string_view type : SchemaReader::kTypes) {
      if (reader_.admits(schemas, type) && !(type == "integer" && reader_.admits(schemas, "number"))) {
        choices.push_back(of_type(schemas, style, type));
      }
    }
    return rules_.choice(std::move(choices));
  }

  Id constants(const Schemas& schemas, Style style, std::span<const Json> listed) {
    std::vector<Id> choices;
    for (const Json& each : listed) {
      if (judge_.obeys(each, schemas)) choices.push_back(spelling_.constant(style, each));
    }
    return rules_.choice(std::move(choices));
  }

  std::set<std::string> patterns_of(const Schemas& schemas) {
    std::set<std::string> patterns;
    for (const Json* schema : schemas) {
      const Json& pattern = (*schema)["pattern"];
      reader_.spend(10 * pattern.text().size());
      if (pattern.is_string()) patterns.insert(pattern.text());
    }
    return patterns;
  }

  Id of_type(const Schemas& schemas, Style outer, std::string_view type) {
    if (type == "string") return string(schemas, outer);
    const Style style = outer == Style::parameter ? Style::json : outer;
    return spelling_.closed(outer, [&] {
      if (type == "object") return object(schemas, style);
      if (type == "array") return array(schemas, style);
      if (type == "boolean") return rules_.choice({rules_.text("true"), rules_.text("false")});
      if (type == "null") return rules_.text("null");
      const auto [place, is_new] = numbers_.try_emplace(number_range(schemas, type == "integer"));
      if (is_new) place->second = add_number(rules_, place->first);
      return place->second;
    }());
  }

  Id string(const Schemas& schemas, Style style) {
    const auto [least, most] = counts(schemas, "minLength", "maxLength");
    const bool counted = least > 0 || most < kUnlimited;
    std::set<std::string> patterns = patterns_of(schemas);
    std::string format;
    for (const Json* schema : schemas) {
      if (format.empty()) format = format_pattern((*schema)["format"].text());
    }
    if (patterns.size() + (counted ? 1 : 0) > 1) reader_.unsupported("a pattern beside a length or another pattern");
    // A format gives way to the keywords that validators must check.
    if (patterns.empty() && !counted && !format.empty()) patterns.insert(format);
    for (const std::string& pattern : patterns) {
      try {
        const auto spell = [&](const Characters& characters) { return spelling_.character(style, characters); };
        return spelling_.string(style, add_pattern(rules_, pattern, spell));
      } catch (const Error&) {
        if (reader_.strict()) throw;
      }
    }
    if (counted) return spelling_.string(style, rules_.repeat(spelling_.any_character(style), least, most));
    const auto [place, is_new] = strings_.try_emplace(style);
    if (is_new) place->second = spelling_.any_string(style);
    return place->second;
  }

  Id array(const Schemas& schemas, Style style) {
    const auto [least, most] = counts(schemas, "minItems", "maxItems");
    int listed = 0;
    for (const Json* schema : schemas) {
      if ((*schema)["uniqueItems"].is_true() && most > 1) reader_.unsupported("uniqueItems");
      listed = std::max(listed, static_cast<int>(tuple_of(*schema).size()));
    }
    const auto item = [&, style](size_t index) {
      reader_.spend(schemas.size());
      return rules_.sequence(
          {index > 0 ? spelling_.comma(style) : Rules::kEmpty, value(item_demands(schemas, index), style)});
    };
    if (least > most) return Rules::kNothing;
    const int singles = std::min(std::max(listed, 1), most);
    Id rest = rules_.repeat(item(singles), std::max(least - singles, 0), most == kUnlimited ? most : most - singles);
    for (int index = singles; index-- > 0;) {
      rest = rules_.sequence({item(index), rest});
      if (index >= least) rest = rules_.optional(rest);
    }
    return spelling_.enclosed(style, "[]", rest);
  }

  Id object(const Schemas& schemas, Style style) {
    std::vector<std::string_view> names;
    std::map<std::string_view, bool> is_required;
    bool listed = false;
    for (const Json* schema : schemas) {
      listed |= schema->find("properties") != nullptr && ((*schema)["properties"].size() > 0 || style != Style::json);
      for (const std::string& name : (*schema)["properties"].keys()) {
        reader_.spend(1 + name.size());
        if (is_required.try_emplace(name).second) names.push_back(name);
      }
      const Json& key_rule = (*schema)["propertyNames"];
      if (key_rule.size() > (key_rule["type"].is("string") ? 1 : 0) || key_rule.is_false())
        reader_.unsupported("propertyNames");
    }
    for (const Json* schema : schemas) {
      for (const Json& name : (*schema)["required"].items()) {
        reader_.spend(1 + name.text().size());
        if (!is_required.contains(name.text())) names.push_back(name.text());
        is_required[name.text()] = true;
      }
    }
    if (style == Style::gemma) std::ranges::sort(names);
    const auto member = [&](std::optional<std::string_view> name) {
      for (const Json* schema : schemas) reader_.spend(1 + (*schema)["properties"].size() / 8);
      return rules_.sequence(
          {name ? spelling_.key(style, *name) : spelling_.any_key(style),
           value(member_demands(schemas, name), style == Style::arguments ? Style::parameter : style)});
    };

    // The members from one name on: as the first in the object, and after another.
    Id first = Rules::kEmpty, later = Rules::kEmpty;
    const Id comma = spelling_.comma(style);
    if (names.empty() && !listed) {
      const Id any = member(std::nullopt);
      first = rules_.optional(rules_.sequence({any, rules_.repeat(rules_.sequence({comma, any}))}));
    }
    for (auto name = names.rbegin(); name != names.rend(); ++name) {
      const Id present = rules_.sequence({member(*name), later});
      first = rules_.choice({present, is_required[*name] ? Rules::kNothing : first});
      later = rules_.choice({rules_.sequence({comma, present}), is_required[*name] ? Rules::kNothing : later});
    }
    return spelling_.enclosed(style, "{}", first);
  }

  Rules& rules_;
  Spelling spelling_;
  SchemaReader reader_;
  ConstantJudge judge_;
  Known known_;
  std::vector<Known::iterator> pending_;
  std::map<NumberRange, Id> numbers_;
  std::map<Style, Id> strings_;
};

}  // namespace

Id add_schema(Rules& rules, const Json& schema, const SchemaOptions& options) {
  static const Json kObject = {{"type", "object"}};
  Demands demands{.schemas = {&schema}};
  if (options.only_objects) demands.schemas.push_back(&kObject);
  try {
    return Translator(rules, schema, options.strict).translate(demands, options.style);
  } catch (const Error& error) {
    fail("the schema: {}", error.what());
  }
}

}  // namespace skerry::grammar
