#pragma once

#include <memory>

#include "text/jinja/value.h"

namespace skerry::jinja {

// The variables of the template, of one turn of a loop, or of one call of a macro. It lives on the stack.
class Scope {
 public:
  explicit Scope(const Scope* parent, Dict variables = {}) : variables(std::move(variables)), parent_(parent) {}
  Scope(const Scope&) = delete;
  Scope& operator=(const Scope&) = delete;

  Value find(const Value& name) const {
    for (const Scope* scope = this; scope != nullptr; scope = scope->parent_) {
      spend_bytes(64);
      if (const Value* value = scope->variables.find(name)) return *value;
    }
    return Value::missing(name);
  }

  // A reference that expires with this scope, for macros, which can outlive it.
  std::weak_ptr<const Scope*> handle() {
    if (!self_) self_ = std::make_shared<const Scope*>(this);
    return self_;
  }

  Dict variables;

 private:
  const Scope* parent_;
  std::shared_ptr<const Scope*> self_;
};

}  // namespace skerry::jinja
