#pragma once

#include "text/jinja/builtins.h"
#include "text/jinja/scope.h"
#include "text/jinja/syntax.h"

namespace skerry::jinja {

Value evaluate(const Expression& expression, const Scope& scope);

// The arguments of a call, a filter or a test.
Arguments evaluate_arguments(const Expression& call, const Scope& scope);

// Passes a block's output through the block's filters.
Value apply_block_filters(const Expression& filters, Text output, const Scope& scope);

}  // namespace skerry::jinja
