#pragma once

#include <memory>
#include <string_view>
#include <vector>

#include "text/jinja/value.h"

namespace skerry::jinja {

struct Statement;

// The limits on a template in any language. A source that is too long is an Error.
Budget budget_to_parse(std::string_view source);
Budget budget_to_render(const Dict& variables);

// A Jinja template, in the environment that transformers gives to chat templates. Several threads may render it at
// once. Each fault is an Error that names the line.
class Template {
 public:
  explicit Template(std::string_view source);
  Text render(const Dict& variables) const;

 private:
  std::shared_ptr<const std::vector<Statement>> program_;
};

}  // namespace skerry::jinja
