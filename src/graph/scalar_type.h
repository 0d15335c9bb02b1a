#pragma once

#include "graph/type.h"
#include "portable/scalars.h"

namespace skerry {

// Calls visitor(portable::ScalarF16{}) for Type::F16, and so on for the types that cast() takes.
template <class Visitor>
void visit_scalar(Type type, const Visitor& visitor) {
  if (type == Type::F16) return visitor(portable::ScalarF16{});
  if (type == Type::BF16) return visitor(portable::ScalarBF16{});
  if (type == Type::I32) return visitor(portable::ScalarI32{});
  visitor(portable::ScalarF32{});
}

template <class Visitor>
void visit_scalars(Type from, Type to, const Visitor& visitor) {
  visit_scalar(from, [&](auto source) { visit_scalar(to, [&](auto target) { visitor(source, target); }); });
}

}  // namespace skerry
