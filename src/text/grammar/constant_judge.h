#pragma once

#include "text/grammar/automaton.h"
#include "text/grammar/schema_reader.h"

namespace skerry::grammar {

// Says whether a value that an enum or a const lists obeys the rest of the schema.
class ConstantJudge {
 public:
  explicit ConstantJudge(SchemaReader& reader) : reader_(reader) {}

  // The schemas are flattened, and their branches decided.
  bool obeys(const Json& value, const Schemas& schemas);

 private:
  bool meets(const Json& value, Demands demands);
  bool is_listed(const Json& value, const Json& schema);
  bool string_obeys(const std::string& text, const Schemas& schemas);
  bool array_obeys(const Json& array, const Schemas& schemas);
  bool object_obeys(const Json& object, const Schemas& schemas);
  bool matches(const std::string& text, const Json& pattern);
  std::string identity(const Json& value);

  SchemaReader& reader_;
  std::map<const Json*, std::set<std::string>> enums_;  // the identities of each list's values
  std::map<const Json*, Automaton> patterns_;
};

}  // namespace skerry::grammar
