#include "text/grammar/constant_judge.h"

#include <algorithm>
#include <cmath>

#include "text/grammar/notations.h"

namespace skerry::grammar {
namespace {

bool counts_allow(const Schemas& schemas, std::string_view least_key, std::string_view most_key, int64_t count) {
  const auto [least, most] = counts(schemas, least_key, most_key);
  return count >= least && count <= most;
}

// The texts in which the pattern is found.
Rules search_rules(const std::string& pattern) {
  Rules rules;
  const auto spell = [&](const Characters& characters) { return rules.character(characters); };
  const auto margin = [&](char anchor) {
    return pattern.find(anchor) == std::string::npos ? rules.repeat(spell(Characters().complement())) : Rules::kEmpty;
  };
  rules.root = rules.sequence({margin('^'), add_pattern(rules, pattern, spell), margin('$')});
  return rules;
}

}  // namespace

bool ConstantJudge::obeys(const Json& value, const Schemas& schemas) {
  for (const Json* schema : schemas) reader_.spend_on(*schema);
  if (!reader_.admits(schemas, value.integer() ? "integer" : value.kind_name())) return false;
  if (!std::ranges::all_of(schemas, [&](const Json* schema) { return is_listed(value, *schema); })) return false;
  if (value.is_string()) return string_obeys(value.text(), schemas);
  if (value.is_array()) return array_obeys(value, schemas);
  if (value.is_object()) return object_obeys(value, schemas);
  return !value.is_number() || number_range(schemas, false).bounds_allow(value.number());
}

// Branches wait in a list, so that the stack grows only with the depth of the value.
bool ConstantJudge::meets(const Json& value, Demands demands) {
  reader_.spend(10 + value.text().size());
  std::vector<Demands> untried{std::move(demands)};
  while (!untried.empty()) {
    const Demands next = reader_.flattened(std::move(untried.back()));
    untried.pop_back();
    if (std::optional<std::vector<Demands>> branches = reader_.alternatives(next)) {
      std::ranges::move(*branches, std::back_inserter(untried));
    } else if (obeys(value, next.schemas)) {
      return true;
    }
  }
  return false;
}

bool ConstantJudge::is_listed(const Json& value, const Json& schema) {
  const Json *constant = schema.find("const"), *list = schema.find("enum");
  if (constant != nullptr && identity(*constant) != identity(value)) return false;
  if (list == nullptr) return true;
  const auto [known, is_new] = enums_.try_emplace(list);
  if (is_new) {
    for (const Json& each : list->items()) known->second.insert(identity(each));
  }
  return known->second.contains(identity(value));
}

bool ConstantJudge::string_obeys(const std::string& text, const Schemas& schemas) {
  const auto length = std::ranges::count_if(text, [](char byte) { return (byte & 0xC0) != 0x80; });
  return counts_allow(schemas, "minLength", "maxLength", length) &&
         std::ranges::all_of(schemas, [&](const Json* schema) {
           const Json& pattern = (*schema)["pattern"];
           return !reader_.strict() || !pattern.is_string() || matches(text, pattern);
         });
}

bool ConstantJudge::array_obeys(const Json& array, const Schemas& schemas) {
  if (!counts_allow(schemas, "minItems", "maxItems", std::ssize(array))) return false;
  const bool unique =
      std::ranges::any_of(schemas, [](const Json* schema) { return (*schema)["uniqueItems"].is_true(); });
  std::set<std::string> seen;
  for (size_t index = 0; const Json& item : array.items()) {
    reader_.spend(schemas.size());
    if (unique && !seen.insert(identity(item)).second) return false;
    if (!meets(item, item_demands(schemas, index++))) return false;
  }
  return true;
}

bool ConstantJudge::object_obeys(const Json& object, const Schemas& schemas) {
  const std::set<std::string_view> names(object.keys().begin(), object.keys().end());
  Demands of_names;
  for (const Json* schema : schemas) {
    for (const Json& name : (*schema)["required"].items()) {
      reader_.spend(1 + name.text().size());
      if (!names.contains(name.text())) return false;
    }
    if (const Json* rule = schema->find("propertyNames")) of_names.schemas.push_back(rule);
    reader_.spend(names.size() * (1 + (*schema)["properties"].size() / 8));
  }
  for (size_t index = 0; const std::string& name : object.keys()) {
    if (!meets(name, of_names) || !meets(object.items()[index++], member_demands(schemas, name))) return false;
  }
  return true;
}

bool ConstantJudge::matches(const std::string& text, const Json& pattern) {
  auto known = patterns_.find(&pattern);
  const size_t bytes_before = known == patterns_.end() ? 0 : known->second.bytes();
  if (known == patterns_.end()) {
    reader_.spend(10 * pattern.text().size());
    known = patterns_.try_emplace(&pattern, search_rules(pattern.text())).first;
  }
  Automaton& automaton = known->second;
  State state = Automaton::kStart;
  for (const uint8_t byte : text) state = automaton.next(state, byte);
  reader_.spend(text.size() + automaton.bytes() - bytes_before);
  return automaton.accepts(state);
}

// The same for equal values, whatever the order of their keys and the spelling of their numbers.
std::string ConstantJudge::identity(const Json& value) {
  reader_.spend(1 + value.text().size());
  if (value.integer()) return Json(value.integer()).dump();
  if (value.is_number() && std::abs(value.number()) < 0x1p63) return Json(value.number()).dump();
  if (value.size() == 0) return value.dump();
  std::vector<std::string> parts(value.size());
  for (size_t i = 0; i < value.size(); ++i) {
    parts[i] = (value.is_object() ? identity(value.keys()[i]) : "") + identity(value.items()[i]);
  }
  if (value.is_object()) std::ranges::sort(parts);
  std::string whole = value.is_object() ? "{" : "[";
  for (const std::string& part : parts) whole.append(part).append(",");
  return whole + (value.is_object() ? "}" : "]");
}

}  // namespace skerry::grammar
