// The form in which the CPU and CUDA keep a format once they have repacked it.
#pragma once

#include <type_traits>

#include "graph/type.h"

namespace skerry {

// TQ1_0's own form would take 22% more than its file, so this one keeps five codes to a byte, as the file does.
struct Ternary : portable::TQ1_0::Form {
  static constexpr int kBytes = sizeof(portable::TQ1_0::Block);
};

template <class Format>
using KeptForm = std::conditional_t<std::is_same_v<Format, portable::TQ1_0>, Ternary, typename Format::Form>;

// As visit_form().
template <class Visitor>
decltype(auto) visit_kept_form(Type type, Visitor&& visitor) {
  return visit_format(type, [&]<class Format>(Format) { return visitor(KeptForm<Format>{}); });
}

}  // namespace skerry
