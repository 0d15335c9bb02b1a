#pragma once

#include "text/grammar/spelling.h"

namespace skerry::grammar {

struct SchemaOptions {
  Style style = Style::json;
  bool only_objects = false;
  bool strict = true;  // a keyword that cannot be enforced is an Error that names it, and is not passed over
};

// Values that obey a JSON Schema. Properties come in the schema's order, and where it lists any there are no others.
Id add_schema(Rules& rules, const Json& schema, const SchemaOptions& options = {});

}  // namespace skerry::grammar
