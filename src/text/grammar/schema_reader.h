// Follows a JSON Schema's references, branches and subschemas, within one limit on work.
#pragma once

#include <map>
#include <optional>
#include <set>

#include "text/grammar/keywords.h"

namespace skerry::grammar {

// All that is asked of one value.
struct Demands {
  Schemas schemas;
  std::vector<const Json*> decided;  // the anyOf and oneOf lists of which `schemas` holds a branch already

  auto operator<=>(const Demands&) const = default;
};

// What is asked of an array's item, and of an object's member. No name stands for one that no schema lists.
Demands item_demands(const Schemas& schemas, size_t index);
Demands member_demands(const Schemas& schemas, std::optional<std::string_view> name);

// The schemas of an array's first items.
std::span<const Json> tuple_of(const Json& schema);

class SchemaReader {
 public:
  static constexpr std::string_view kTypes[] = {"object", "array", "string", "number", "integer", "boolean", "null"};

  SchemaReader(const Json& root, bool strict) : root_(root), strict_(strict) {}

  bool strict() const { return strict_; }
  void unsupported(std::string_view what) const;
  void spend(size_t work);
  void spend_on(const Json& schema);  // for one reading of its keywords

  // With the targets of $ref and the parts of allOf among the schemas. The methods below take only such demands.
  Demands flattened(Demands demands);

  // A value must meet one of these, which are not flattened. Nothing once every list of branches is decided.
  std::optional<std::vector<Demands>> alternatives(const Demands& demands);

  bool admits(const Schemas& schemas, std::string_view type);

 private:
  void flatten(const Json* first, std::set<const Json*>& seen, Schemas& out);
  const Json* resolved(const std::string& reference);

  const Json& root_;
  bool strict_;
  int64_t work_ = 0;
  std::map<std::string, const Json*> references_;
};

}  // namespace skerry::grammar
