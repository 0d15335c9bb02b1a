#pragma once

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

}  // namespace skerry
