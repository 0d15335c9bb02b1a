#include "text/grammar/schema_reader.h"

#include <algorithm>
#include <utility>

#include "base/error.h"

namespace skerry::grammar {
namespace {

constexpr int64_t kMaxWork = 20'000'000;
constexpr size_t kMaxKeywords = 256, kMaxReferences = 4096;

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

}  // namespace

std::span<const Json> tuple_of(const Json& schema) {
  return schema[schema["items"].is_array() ? "items" : "prefixItems"].items();
}

Demands item_demands(const Schemas& schemas, size_t index) {
  Demands demands;
  for (const Json* schema : schemas) {
    const Json* rest = schema->find((*schema)["items"].is_array() ? "additionalItems" : "items");
    const Json* own = index < tuple_of(*schema).size() ? &tuple_of(*schema)[index] : rest;
    if (own != nullptr) demands.schemas.push_back(own);
  }
  return demands;
}

Demands member_demands(const Schemas& schemas, std::optional<std::string_view> name) {
  Demands demands;
  for (const Json* schema : schemas) {
    const Json* own = name ? (*schema)["properties"].find(*name) : nullptr;
    if (own == nullptr) own = schema->find("additionalProperties");
    if (own != nullptr) demands.schemas.push_back(own);
  }
  return demands;
}

void SchemaReader::unsupported(std::string_view what) const { require(!strict_, "{} cannot be enforced", what); }

void SchemaReader::spend(size_t work) {
  require((work_ += static_cast<int64_t>(work)) <= kMaxWork, "it is past the limit of {} steps of work", kMaxWork);
}

void SchemaReader::spend_on(const Json& schema) {
  spend(10 + schema.size());
  for (const Json& member : schema.items()) spend(member.is_number() ? member.text().size() : 0);
}

Demands SchemaReader::flattened(Demands demands) {
  std::set<const Json*> seen;
  for (const Json* given : std::exchange(demands.schemas, {})) flatten(given, seen, demands.schemas);
  std::ranges::sort(demands.decided);
  return demands;
}

void SchemaReader::flatten(const Json* first, std::set<const Json*>& seen, Schemas& out) {
  Schemas queue{first};
  for (size_t i = 0; i < queue.size(); ++i) {
    const Json& schema = *queue[i];
    require(schema.is_object() || schema.is_boolean(), "expected a schema, got a JSON {}", schema.kind_name());
    require(schema.size() <= kMaxKeywords, "one object is past the limit of {} keywords", kMaxKeywords);
    spend_on(schema);
    if (schema.is_true() || !seen.insert(&schema).second) continue;
    const Json* reference = schema.find("$ref");
    if (reference == nullptr || schema.size() > 1) out.push_back(&schema);
    if (reference != nullptr) queue.push_back(resolved(reference->text()));
    for (const Json& part : schema["allOf"].items()) queue.push_back(&part);
  }
}

const Json* SchemaReader::resolved(const std::string& reference) {
  spend(reference.size() / 8);
  const Json*& target = references_[reference];
  if (target != nullptr) return target;
  require(references_.size() <= kMaxReferences, "it is past the limit of {} different references", kMaxReferences);
  target = resolve_reference(root_, reference);
  require(target != nullptr, "the $ref '{:.200}' names nothing within the schema", reference);
  return target;
}

std::optional<std::vector<Demands>> SchemaReader::alternatives(const Demands& demands) {
  for (const Json* schema : demands.schemas) {
    if (schema->is_false()) return std::vector<Demands>();
    for (const std::string_view keyword : kUnsupported) {
      if (schema->find(keyword) != nullptr) unsupported(keyword);
    }
    for (const Json* branches : {schema->find("anyOf"), schema->find("oneOf")}) {
      if (branches == nullptr || std::ranges::binary_search(demands.decided, branches)) continue;
      spend(branches->size() * (10 + demands.schemas.size() + demands.decided.size()));
      std::vector<Demands> narrower(branches->size(), demands);
      for (size_t i = 0; i < narrower.size(); ++i) {
        narrower[i].schemas.push_back(&branches->items()[i]);
        narrower[i].decided.push_back(branches);
      }
      return narrower;
    }
  }
  return std::nullopt;
}

bool SchemaReader::admits(const Schemas& schemas, std::string_view type) {
  return std::ranges::all_of(schemas, [&](const Json* schema) {
    const Json& types = (*schema)["type"];
    spend(1 + types.size());
    if (types.is_null() || (type == "null" && (*schema)["nullable"].is_true())) return true;
    return std::ranges::any_of(types.is_array() ? types.items() : std::span(&types, 1), [&](const Json& named) {
      require(std::ranges::count(kTypes, named.text()) > 0, "there is no type {:.100}", named.dump());
      return named.is(type) || (type == "integer" && named.is("number"));
    });
  });
}

}  // namespace skerry::grammar
