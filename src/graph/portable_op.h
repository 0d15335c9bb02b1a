#pragma once

#include <cstdint>
#include <string_view>
#include <utility>
#include <variant>

#include "registry/index.h"
#include "registry/map.h"
#include "registry/moves.h"
#include "registry/rows.h"
#include "registry/scan.h"

namespace skerry {

template <class Ignored, class... Ops>
using VariantOfRest = std::variant<Ops...>;

// Any op of a family in src/portable, with its parameters. Back ends visit these with their generic launchers.
#define SKERRY_ENTRY(Op) , portable::Op
using MapOp = VariantOfRest<void SKERRY_MAP_OPS(SKERRY_ENTRY)>;
using MoveOp = VariantOfRest<void SKERRY_MOVE_OPS(SKERRY_ENTRY)>;
using IndexOp = VariantOfRest<void SKERRY_INDEX_OPS(SKERRY_ENTRY)>;
using RowOp = VariantOfRest<void SKERRY_ROW_OPS(SKERRY_ENTRY)>;
using ScanOp = VariantOfRest<void SKERRY_SCAN_OPS(SKERRY_ENTRY)>;
#undef SKERRY_ENTRY

// The primitives that fit no family. graph/step.h has their contracts.
struct CastOp {};
struct CumsumOp {};
struct SortOp {
  bool descending = false;
};
struct ProductOp {};

// Work that all the ranks of a communicator do together. See CollectiveStep.
class Communicator;
enum class Collective { sum, gather };

// The struct's name in snake case, such as "gelu_tanh".
std::string_view op_name(const MapOp& op);
std::string_view op_name(const MoveOp& op);
std::string_view op_name(const IndexOp& op);
std::string_view op_name(const RowOp& op);
std::string_view op_name(const ScanOp& op);
inline std::string_view op_name(CastOp) { return "cast"; }
inline std::string_view op_name(CumsumOp) { return "cumsum"; }
inline std::string_view op_name(SortOp) { return "sort"; }
inline std::string_view op_name(ProductOp) { return "batched_matmul"; }

template <class... Ops>
int input_count(const std::variant<Ops...>& op) {
  static_assert(((Ops::kInputs <= portable::kMaxInputs) && ...));
  constexpr int kCounts[] = {Ops::kInputs...};
  return kCounts[op.index()];
}

// Calls visitor(op, std::index_sequence<0, ..., kInputs - 1>).
template <class Family, class Visitor>
decltype(auto) visit_op(const Family& any, const Visitor& visitor) {
  return std::visit([&]<class Op>(const Op& op) { return visitor(op, std::make_index_sequence<Op::kInputs>()); }, any);
}

}  // namespace skerry
