#pragma once

#include "text/jinja/syntax.h"

namespace skerry::jinja {

// Runs a template's statements. A fault is an Error that begins with the line.
Text interpret(const Body& program, const Dict& variables);

}  // namespace skerry::jinja
