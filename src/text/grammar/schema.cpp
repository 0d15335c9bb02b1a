#include "text/grammar/schema.h"

#include <algorithm>
#include <map>
#include <set>
#include <utility>

#include "base/error.h"
#include "text/grammar/automaton.h"
#include "text/grammar/keywords.h"
#include "text/grammar/notations.h"

namespace skerry::grammar {
namespace {

constexpr int64_t kMaxWork = 20'000'000;
constexpr size_t kMaxKeywords = 256, kMaxReferences = 4096;

constexpr std::string_view kTypes[] = {"object", "array", "string", "number", "integer", "boolean", "null"};
constexpr std::string_view kUnsupported[] = {"not",
                                             "if",
                                             "multipleOf",
                                             "contains",
                                             "patternProperties",
                                             "$dynamicRef",
                                             "dependencies",
                                             "dependentRequired",
                                             "dependentSchemas",
                                             "unevaluatedProperties",
                                             "minProperties",
                                             "maxProperties",
                                             "unevaluatedItems",
                                             "$recursiveRef"};

struct Demands {
  Schemas schemas;
  std::vector<const Json*> decided;  // the anyOf and oneOf lists of which `schemas` holds a branch already
  Style style = Style::json;

  auto operator<=>(const Demands&) const = default;
};

class Translator {
 public:
  Translator(Rules& rules, const Json& root, bool strict)
      : rules_(rules), spelling_(rules), root_(root), strict_(strict) {}

  Id translate(const Demands& demands) {
    const Id whole = value(demands);
    while (!pending_.empty()) {
      const auto next = pending_.back();
      pending_.pop_back();
      rules_.define(next->second, define(next->first));
    }
    return whole;
  }

 private:
  void spend(size_t work) {
    require((work_ += static_cast<int64_t>(work)) <= kMaxWork, "it is past the limit of {} steps of work", kMaxWork);
  }

  void unsupported(std::string_view what) const { require(!strict_, "{} cannot be enforced", what); }

  // Only declares the rule, so that recursive schemas end and deep ones need no stack.
  Id value(Demands demands) {
    std::set<const Json*> seen;
    for (Schemas queue = std::exchange(demands.schemas, {}); const Json* given : queue) flatten(given, seen, demands);
    std::ranges::sort(demands.decided);
    const auto [place, is_new] = known_.try_emplace(std::move(demands));
    if (is_new) {
      place->second = rules_.declare();
      pending_.push_back(place);
    }
    return place->second;
  }

  void flatten(const Json* first, std::set<const Json*>& seen, Demands& demands) {
    Schemas queue{first};
    for (size_t i = 0; i < queue.size(); ++i) {
      const Json& schema = *queue[i];
      spend(10 + schema.size());
      require(schema.is_object() || schema.is_boolean(), "expected a schema, got a JSON {}", schema.kind_name());
      require(schema.size() <= kMaxKeywords, "one object is past the limit of {} keywords", kMaxKeywords);
      for (const Json& member : schema.items()) spend(member.is_number() ? member.text().size() : 0);
      if (schema.is_true() || !seen.insert(&schema).second) continue;
      const Json* reference = schema.find("$ref");
      if (reference == nullptr || schema.size() > 1) demands.schemas.push_back(&schema);
      if (reference != nullptr) queue.push_back(resolved(reference->text()));
      for (const Json& part : schema["allOf"].items()) queue.push_back(&part);
    }
  }

  const Json* resolved(const std::string& reference) {
    spend(reference.size() / 8);
    const Json*& target = references_[reference];
    if (target != nullptr) return target;
    require(references_.size() <= kMaxReferences, "it is past the limit of {} different references", kMaxReferences);
    target = resolve_reference(root_, reference);
    require(target != nullptr, "the $ref '{:.200}' names nothing within the schema", reference);
    return target;
  }

  Id define(const Demands& demands) {
    for (const Json* schema : demands.schemas) {
      if (schema->is_false()) return Rules::kNothing;
      for (const std::string_view keyword : kUnsupported) {
        if (schema->find(keyword) != nullptr) unsupported(keyword);
      }
      for (const Json* branches : {schema->find("anyOf"), schema->find("oneOf")}) {
        if (branches != nullptr && !std::ranges::binary_search(demands.decided, branches)) {
          return any_of(demands, *branches);
        }
      }
    }
    for (const Json* schema : demands.schemas) {
      if (const Json* constant = schema->find("const")) return constants(demands, {constant, 1});
      if (const Json* listed = schema->find("enum")) return constants(demands, listed->items());
    }
    std::vector<Id> choices;
    for (const std::string_view type : kTypes) {
      if (admits(demands, type) && !(type == "integer" && admits(demands, "number"))) {
        choices.push_back(of_type(demands, type));
      }
    }
    return rules_.choice(std::move(choices));
  }

  Id any_of(const Demands& demands, const Json& branches) {
    std::vector<Id> choices;
    for (const Json& branch : branches.items()) {
      Demands narrower = demands;
      narrower.schemas.push_back(&branch);
      narrower.decided.push_back(&branches);
      choices.push_back(value(std::move(narrower)));
    }
    return rules_.choice(std::move(choices));
  }

  bool admits(const Demands& demands, std::string_view type) {
    return std::ranges::all_of(demands.schemas, [&](const Json* schema) {
      const Json& types = (*schema)["type"];
      spend(1 + types.size());
      if (types.is_null() || (type == "null" && (*schema)["nullable"].is_true())) return true;
      return std::ranges::any_of(types.is_array() ? types.items() : std::span(&types, 1), [&](const Json& named) {
        require(std::ranges::count(kTypes, named.text()) > 0, "there is no type {:.100}", named.dump());
        return named.is(type) || (type == "integer" && named.is("number"));
      });
    });
  }

  Id constants(const Demands& demands, std::span<const Json> listed) {
    std::map<std::string, size_t> votes;
    size_t lists = 0;
    for (const Json* schema : demands.schemas) {
      for (const Json* list : {schema->find("const"), schema->find("enum")}) {
        if (list == nullptr) continue;
        for (const Json& each : list == schema->find("const") ? std::span(list, 1) : list->items()) {
          const std::string spelled = each.dump();
          spend(spelled.size());
          if (size_t& count = votes[spelled]; count == lists) ++count;
        }
        ++lists;
      }
    }
    const NumberRange range = number_range(demands.schemas, false);
    const auto [shortest, longest] = counts(demands.schemas, "minLength", "maxLength");
    std::vector<const Json*> allowed;
    for (const Json& each : listed) {
      const auto length = std::ranges::count_if(each.text(), [](char byte) { return (byte & 0xC0) != 0x80; });
      if (each.is_string() && (length < shortest || length > longest)) continue;
      if (each.is_number() && !range.bounds_allow(each.number())) continue;
      if (votes[each.dump()] == lists && admits(demands, each.integer() ? "integer" : each.kind_name())) {
        allowed.push_back(&each);
      }
    }
    for (const std::string& pattern : patterns_of(demands.schemas)) keep_matching(pattern, allowed);
    std::vector<Id> choices;
    choices.reserve(allowed.size());
    for (const Json* each : allowed) choices.push_back(spelling_.constant(demands.style, *each));
    return rules_.choice(std::move(choices));
  }

  std::set<std::string> patterns_of(const Schemas& schemas) {
    std::set<std::string> patterns;
    for (const Json* schema : schemas) {
      const Json& pattern = (*schema)["pattern"];
      spend(10 * pattern.text().size());
      if (pattern.is_string()) patterns.insert(pattern.text());
    }
    return patterns;
  }

  void keep_matching(const std::string& pattern, std::vector<const Json*>& constants) {
    if (!strict_) return;
    Rules own;
    const auto spell = [&](const Characters& characters) { return own.character(characters); };
    const auto margin = [&](char anchor) {
      return pattern.find(anchor) == std::string::npos ? own.repeat(spell(Characters().complement())) : Rules::kEmpty;
    };
    own.root = own.sequence({margin('^'), add_pattern(own, pattern, spell), margin('$')});
    Automaton automaton(std::move(own));
    std::erase_if(constants, [&](const Json* constant) {
      spend(constant->text().size());
      State state = Automaton::kStart;
      for (const uint8_t byte : constant->text()) state = automaton.next(state, byte);
      return constant->is_string() && !automaton.accepts(state);
    });
    spend(automaton.bytes());
  }

  Id of_type(const Demands& demands, std::string_view type) {
    if (type == "string") return string(demands.schemas, demands.style);
    const Style style = demands.style == Style::parameter ? Style::json : demands.style;
    return spelling_.closed(demands.style, [&] {
      if (type == "object") return object(demands.schemas, style);
      if (type == "array") return array(demands.schemas, style);
      if (type == "boolean") return rules_.choice({rules_.text("true"), rules_.text("false")});
      if (type == "null") return rules_.text("null");
      const auto [place, is_new] = numbers_.try_emplace(number_range(demands.schemas, type == "integer"));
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
    if (patterns.size() + (counted ? 1 : 0) > 1) unsupported("a pattern beside a length or another pattern");
    // A format gives way to the keywords that validators must check.
    if (patterns.empty() && !counted && !format.empty()) patterns.insert(format);
    for (const std::string& pattern : patterns) {
      try {
        const auto spell = [&](const Characters& characters) { return spelling_.character(style, characters); };
        return spelling_.string(style, add_pattern(rules_, pattern, spell));
      } catch (const Error&) {
        if (strict_) throw;
      }
    }
    if (counted) return spelling_.string(style, rules_.repeat(spelling_.any_character(style), least, most));
    const auto [place, is_new] = strings_.try_emplace(style);
    if (is_new) place->second = spelling_.any_string(style);
    return place->second;
  }

  Id array(const Schemas& schemas, Style style) {
    const auto [least, most] = counts(schemas, "minItems", "maxItems");
    const auto tuple_of = [](const Json& schema) {
      return schema[schema["items"].is_array() ? "items" : "prefixItems"].items();
    };
    int listed = 0;
    for (const Json* schema : schemas) {
      if ((*schema)["uniqueItems"].is_true() && most > 1) unsupported("uniqueItems");
      listed = std::max(listed, static_cast<int>(tuple_of(*schema).size()));
    }
    const auto item = [&, style](size_t index) {
      Demands demands{.style = style};
      for (const Json* schema : schemas) {
        const Json* rest = schema->find((*schema)["items"].is_array() ? "additionalItems" : "items");
        const Json* own = index < tuple_of(*schema).size() ? &tuple_of(*schema)[index] : rest;
        if (own != nullptr) demands.schemas.push_back(own);
      }
      spend(schemas.size());
      return rules_.sequence({index > 0 ? spelling_.comma(style) : Rules::kEmpty, value(std::move(demands))});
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
        spend(1 + name.size());
        if (is_required.try_emplace(name).second) names.push_back(name);
      }
      const Json& key_rule = (*schema)["propertyNames"];
      if (key_rule.size() > (key_rule["type"].is("string") ? 1 : 0) || key_rule.is_false())
        unsupported("propertyNames");
    }
    for (const Json* schema : schemas) {
      for (const Json& name : (*schema)["required"].items()) {
        spend(1 + name.text().size());
        if (!is_required.contains(name.text())) names.push_back(name.text());
        is_required[name.text()] = true;
      }
    }
    if (style == Style::gemma) std::ranges::sort(names);
    const auto member = [&](std::optional<std::string_view> name) {
      Demands demands{.style = style == Style::arguments ? Style::parameter : style};
      for (const Json* schema : schemas) {
        spend(1 + (*schema)["properties"].size() / 8);
        const Json* own = name ? (*schema)["properties"].find(*name) : nullptr;
        if (own == nullptr) own = schema->find("additionalProperties");
        if (own != nullptr) demands.schemas.push_back(own);
      }
      return rules_.sequence(
          {name ? spelling_.key(style, *name) : spelling_.any_key(style), value(std::move(demands))});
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
  const Json& root_;
  bool strict_;
  int64_t work_ = 0;
  std::map<Demands, Id> known_;
  std::vector<std::map<Demands, Id>::iterator> pending_;
  std::map<std::string, const Json*> references_;
  std::map<NumberRange, Id> numbers_;
  std::map<Style, Id> strings_;
};

}  // namespace

Id add_schema(Rules& rules, const Json& schema, const SchemaOptions& options) {
  static const Json kObject = {{"type", "object"}};
  Demands demands{.schemas = {&schema}, .style = options.style};
  if (options.only_objects) demands.schemas.push_back(&kObject);
  try {
    return Translator(rules, schema, options.strict).translate(demands);
  } catch (const Error& error) {
    fail("the schema: {}", error.what());
  }
}

}  // namespace skerry::grammar
