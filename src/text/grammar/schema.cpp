#include "text/grammar/schema.h"

#include <algorithm>
#include <charconv>
#include <map>
#include <set>
#include <utility>

#include "base/error.h"
#include "text/grammar/notations.h"
#include "text/grammar/numbers.h"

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

// Other formats only annotate, as the standard has it.
std::string format_pattern(std::string_view format) {
  std::string date =
      R"(([1-9]\d{3}-((0[1-9]|1[0-2])-(0[1-9]|1\d|2[0-8])|(0[13-9]|1[0-2])-(29|30)|(0[13578]|1[02])-31)|)"
      R"(([1-9]\d(0[48]|[2468][048]|[13579][26])|2000)-02-29))";
  std::string time = R"(([01]\d|2[0-3]):[0-5]\d:[0-5]\d(\.\d{1,6})?(Z|[+-]([01]\d|2[0-3]):[0-5]\d))";
  const std::string octet = R"((25[0-5]|2[0-4]\d|1\d\d|[1-9]?\d))", host = R"([a-zA-Z0-9]+([.-][a-zA-Z0-9]+)*)";
  if (format == "date") return date;
  if (format == "time") return time;
  if (format == "date-time") return date + "T" + time;
  if (format == "uuid") return "[0-9a-fA-F]{8}(-[0-9a-fA-F]{4}){3}-[0-9a-fA-F]{12}";
  if (format == "ipv4") return octet + R"((\.)" + octet + "){3}";
  if (format == "email") return R"([\w+-]+(\.[\w+-]+)*@)" + host + R"(\.[a-zA-Z]{2,24})";
  return "";
}

// Schemas that one value must all obey.
struct Demands {
  std::vector<const Json*> schemas;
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
  using Schemas = std::vector<const Json*>;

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
      if (schema.is_true() || !seen.insert(&schema).second) continue;
      const Json* reference = schema.find("$ref");
      if (reference == nullptr || schema.size() > 1) demands.schemas.push_back(&schema);
      if (reference != nullptr) queue.push_back(resolved(reference->text()));
      for (const Json& part : schema["allOf"].items()) queue.push_back(&part);
    }
  }

  const Json* resolved(const std::string& reference) {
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
    std::vector<Id> choices;
    for (const Json& each : listed) {
      if (votes[each.dump()] == lists && admits(demands, each.integer() ? "integer" : each.kind_name()) &&
          within_bounds(demands.schemas, each)) {
        choices.push_back(spelling_.constant(demands.style, each));
      }
    }
    return rules_.choice(std::move(choices));
  }

  static bool within_bounds(const Schemas& schemas, const Json& constant) {
    if (constant.is_string()) {
      const auto [least, most] = counts(schemas, "minLength", "maxLength");
      const auto length = std::ranges::count_if(constant.text(), [](char byte) { return (byte & 0xC0) != 0x80; });
      return length >= least && length <= most;
    }
    const auto [least, most, whole] = number_range(schemas, false);
    const double x = constant.number();
    return !constant.is_number() || ((!least || x > least->value || (x == least->value && !least->exclusive)) &&
                                     (!most || x < most->value || (x == most->value && !most->exclusive)));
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

  static NumberRange number_range(const Schemas& schemas, bool whole) {
    NumberRange range{.whole = whole};
    const auto narrow = [&](std::optional<NumberRange::Bound>& bound, int inwards, const Json& inclusive,
                            const Json& exclusive) {
      for (const Json* given : {&inclusive, &exclusive}) {
        if (!given->is_number()) continue;
        const NumberRange::Bound next{given->number(), given == &exclusive || exclusive.is_true()};  // as in draft 4
        const double gain = bound ? (next.value - bound->value) * inwards : 1;
        if (gain > 0 || (gain == 0 && next.exclusive)) bound = next;
      }
    };
    for (const Json* schema : schemas) {
      narrow(range.least, 1, (*schema)["minimum"], (*schema)["exclusiveMinimum"]);
      narrow(range.most, -1, (*schema)["maximum"], (*schema)["exclusiveMaximum"]);
    }
    return range;
  }

  static std::pair<int, int> counts(const Schemas& schemas, std::string_view least_key, std::string_view most_key) {
    double least = 0, most = kUnlimited;
    for (const Json* schema : schemas) {
      least = std::max(least, (*schema)[least_key].number());
      if ((*schema)[most_key].is_number()) most = std::min(most, (*schema)[most_key].number());
    }
    return {std::min<double>(least, kUnlimited - 1), std::max(most, -1.0)};
  }

  Id string(const Schemas& schemas, Style style) {
    const auto [least, most] = counts(schemas, "minLength", "maxLength");
    const bool counted = least > 0 || most < kUnlimited;
    std::set<std::string> patterns;
    std::string format;
    for (const Json* schema : schemas) {
      if ((*schema)["pattern"].is_string()) patterns.insert((*schema)["pattern"].text());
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
        if (is_required.try_emplace(name).second) names.push_back(name);
      }
      const Json& key_rule = (*schema)["propertyNames"];
      if (key_rule.size() > (key_rule["type"].is("string") ? 1 : 0) || key_rule.is_false())
        unsupported("propertyNames");
    }
    for (const Json* schema : schemas) {
      for (const Json& name : (*schema)["required"].items()) {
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

// Undoes the escapes of a URI's fragment, and then those of a JSON Pointer.
std::string unescaped(std::string_view step) {
  std::string name;
  for (size_t i = 0; i < step.size(); ++i) {
    uint8_t byte = step[i];
    if (byte == '%' && i + 2 < step.size()) {
      std::from_chars(&step[i + 1], &step[i + 1] + 2, byte, 16);
      i += 2;
    } else if (byte == '~' && i + 1 < step.size()) {
      byte = step[++i] == '1' ? '/' : '~';
    }
    name += static_cast<char>(byte);
  }
  return name;
}

}  // namespace

const Json* resolve_reference(const Json& root, std::string_view reference) {
  if (reference != "#" && !reference.starts_with("#/")) return nullptr;
  const Json* at = &root;
  for (size_t start = 1, end = 0; at != nullptr && start < reference.size(); start = end) {
    end = std::min(reference.find('/', start + 1), reference.size());
    const std::string step = unescaped(reference.substr(start + 1, end - start - 1));
    size_t index = at->size();
    std::from_chars(step.data(), step.data() + step.size(), index);
    at = at->is_array() && index < at->size() ? &at->items()[index] : at->find(step);
  }
  return at;
}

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
