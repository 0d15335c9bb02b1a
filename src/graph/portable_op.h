#pragma once

#include <string_view>
#include <variant>

#include "registry/index.h"
#include "registry/map.h"
#include "registry/rows.h"

namespace skerry {

template <class Ignored, class... Ops>
using VariantOfRest = std::variant<Ops...>;

// Any op of a family in src/portable, with its parameters. Back ends std::visit these with their generic launchers.
#define SKERRY_ENTRY(Op) , portable::Op
using MapOp = VariantOfRest<void SKERRY_MAP_OPS(SKERRY_ENTRY)>;
using IndexOp = VariantOfRest<void SKERRY_INDEX_OPS(SKERRY_ENTRY)>;
using RowOp = VariantOfRest<void SKERRY_ROW_OPS(SKERRY_ENTRY)>;
#undef SKERRY_ENTRY

// The struct's name in snake case, such as "gelu_tanh".
std::string_view op_name(const MapOp& op);
std::string_view op_name(const IndexOp& op);
std::string_view op_name(const RowOp& op);

template <class... Ops>
int input_count(const std::variant<Ops...>& op) {
  return std::visit([]<class Op>(const Op&) { return Op::kInputs; }, op);
}

}  // namespace skerry
